//! Calls from a forked child, and from one that runs out of memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use super::*;

/// Starts the calling test again in a process of its own, unless this is that one. A child would otherwise
/// inherit whichever of the test harness's locks the other tests hold.
fn is_alone() -> bool {
    const MARK: &str = "QGEMM_TEST_IS_ALONE";
    if env::var_os(MARK).is_some() {
        return true;
    }
    let mut again = Command::new(env::current_exe().unwrap());
    again.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(MARK, "1");
    let output = again.output().unwrap();
    let has_passed = String::from_utf8_lossy(&output.stdout).contains(" 1 passed");
    assert!(has_passed, "{}", String::from_utf8_lossy(&output.stderr));
    false
}

/// Runs `work` in a forked child that uses the device `spec`. The child must neither fail nor hang.
#[track_caller]
fn in_child(spec: DeviceSpec, work: impl FnOnce()) {
    const SECONDS: u32 = 120;
    let run = || {
        Process::current_or(|| Ok(spec)).unwrap();
        work();
    };
    let mut status = -1;
    // SAFETY: the child only runs `work` and ends, and the status has a place.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(SECONDS);
            libc::_exit(panic::catch_unwind(AssertUnwindSafe(run)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0, "the child's status on {spec}");
}

fn double(x: &Buffer) -> Status {
    // SAFETY: the tensor describes its buffer.
    unsafe { qgemm_scale(x.tensor(), 2.0, 0.0, x.tensor(), stream()) }
}

#[test]
fn a_forked_child_can_go_on() {
    if !is_alone() {
        return;
    }
    let x = Buffer::floats(&[1.0, 3.0], &[2]);
    x.holds(double(&x), &[2.0, 6.0]);
    for spec in [DeviceSpec::Sim, DeviceSpec::Cpu] {
        in_child(spec, || {
            x.holds(double(&x), &[4.0, 12.0]);
            in_child(spec, || x.holds(double(&x), &[8.0, 24.0]));
        });
    }
}

#[test]
fn a_child_of_a_process_that_turned_to_cuda_is_refused() {
    if !is_alone() {
        return;
    }
    in_child(DeviceSpec::Auto, || {
        // With or without a GPU, this has asked the driver.
        qgemm_release(stream());
        in_child(DeviceSpec::Auto, || {
            assert_eq!(double(&Buffer::floats(&[], &[0])), Status::NO_GPU);
            assert!(last_error().contains("forked"), "{}", last_error());
        });
    });
}

/// Refuses large allocations once [`LARGE_LEFT`] of them have been made.
struct Rationed;

#[global_allocator]
static ALLOCATOR: Rationed = Rationed;
static LARGE_LEFT: AtomicUsize = AtomicUsize::new(usize::MAX);
/// In bytes, and the length of the tests' long dimensions, so that whatever grows with one is large.
const LARGE: usize = 1 << 15;

// SAFETY: it passes each call on to the system's allocator, or fails it.
unsafe impl GlobalAlloc for Rationed {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let take = |left: usize| left.checked_sub(1);
        let is_granted = layout.size() < LARGE
            || LARGE_LEFT.try_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok();
        // SAFETY: the caller vouches for the layout.
        if is_granted { unsafe { System.alloc(layout) } } else { null_mut() }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: it came from the system's allocator.
        unsafe { System.dealloc(start, layout) }
    }
}

/// Fails each of the large allocations of a `call` in turn, until it has all that it needs.
#[track_caller]
fn survives_each_failure(call: impl Fn() -> Status) {
    in_child(DeviceSpec::Cpu, || {
        let mut statuses = (0..).map(|granted| {
            LARGE_LEFT.store(granted, Ordering::Relaxed);
            call()
        });
        assert_eq!(statuses.find(|&status| status != Status::OUT_OF_MEMORY), Some(Status::OK));
    });
}

#[test]
fn running_out_of_memory_is_a_status() {
    if !is_alone() {
        return;
    }
    const LONG: i64 = LARGE as i64;
    let zeros = |r#type, extents: &[i64]| Buffer::new(&vec![0_u64; LARGE], r#type, extents);
    let [long, wide] = [[1, LONG], [LONG, 1]].map(|extents| zeros(Type::F32, &extents));
    let [one, other, ones] =
        [&[1][..], &[1], &[1, 1, LONG]].map(|extents| zeros(Type::F32, extents));
    let (indices, cache) = (zeros(Type::I32, &[LONG]), zeros(Type::F16, &[1, LONG]));
    let (with_gaps, products) =
        (Tensor { nb: [4, 8, 0, 0], ..long.1 }, zeros(Type::F32, &[1, 1, LONG]));
    let (x, y, kv, s) = (other.tensor(), one.tensor(), cache.tensor(), stream());
    // SAFETY: each tensor describes memory of its buffer.
    unsafe {
        let multiply = |x, w, y| qgemm_matmul(x, w, None, Activation::NONE, None, None, y, s);
        survives_each_failure(|| multiply(wide.tensor(), wide.tensor(), y));
        survives_each_failure(|| multiply(x, Some(&with_gaps), wide.tensor()));
        survives_each_failure(|| multiply(ones.tensor(), ones.tensor(), products.tensor()));
        survives_each_failure(|| {
            qgemm_softmax(wide.tensor(), 1.0, None, 0.0, None, wide.tensor(), s)
        });
        survives_each_failure(|| qgemm_rms_norm(wide.tensor(), 1.0, None, None, wide.tensor(), s));
        survives_each_failure(|| qgemm_get_rows(x, indices.tensor(), long.tensor(), s));
        survives_each_failure(|| qgemm_set_rows(long.tensor(), indices.tensor(), y, s));
        survives_each_failure(|| {
            qgemm_attention(x, kv, kv, 1.0, false, None, None, 0.0, 0.0, None, y, s)
        });
    }
}

/// To find races, the simulator keeps several bytes for each that a kernel writes.
#[test]
#[cfg(target_os = "linux")]
fn the_simulator_reports_a_cap_on_memory() {
    if !is_alone() {
        return;
    }
    in_child(DeviceSpec::Sim, || {
        let [small, large] =
            [1, 1 << 26].map(|count| Buffer::floats(&vec![0.0; count], &[count as i64]));
        assert_eq!(double(&small), Status::OK);
        let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
        let pages: u64 = sizes.split(' ').next().unwrap().parse().unwrap();
        // SAFETY: these only read their arguments.
        unsafe {
            let cap = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + (16 << 20);
            assert_eq!(
                libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: cap, rlim_max: cap }),
                0
            );
        }
        assert_eq!(double(&large), Status::OUT_OF_MEMORY, "{}", last_error());
    });
}
