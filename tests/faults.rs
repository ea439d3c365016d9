//! Deliberately faulty kernels, each of which the simulator must catch at the line marked with its name.

use simt::barrier::{MBarrier, NamedBarrier, fence_async};
use simt::pipeline::{Release, Ring};
use simt::sim::{Fault, FaultKind, ProfileOptions, Stream};
use simt::tensor::{AccumulatorTile, Fragment, OperandTile, SharedOperand, SwizzledTile};
use simt::{Dim3, Global, GlobalMut, Kernel, LaunchConfig, Tier};
use simt::{
    async_copy, cluster, dynamic_shared, grid, kernel, shared_array, thread, warp, warpgroup,
};
use test_kernels::PTX;

type Faulty = Kernel<(Global<u32>, GlobalMut<u32>)>;

#[repr(align(16))]
struct Words([u32; 64]);

fn words() -> Words {
    Words([7; 64])
}

fn launch(
    stream: &mut Stream,
    kernel: Faulty,
    config: LaunchConfig,
    input: &Words,
    output: &mut Words,
) -> Result<(), Box<Fault>> {
    let arguments = (Global::from_slice(&input.0), GlobalMut::from_mut_slice(&mut output.0));
    // SAFETY: both arrays are borrowed for the whole launch.
    unsafe { stream.launch(&kernel, &config, arguments) } // marks: the launch
}

fn run(kernel: Faulty, config: LaunchConfig) -> Result<(), Box<Fault>> {
    launch(&mut Stream::new(Tier::Sm90a), kernel, config, &words(), &mut words())
}

fn line_of(mark: &str) -> u32 {
    let marked = |line: &str| line.ends_with(&format!("// marks: {mark}"));
    1 + include_str!("faults.rs").lines().position(marked).expect("the line is marked") as u32
}

#[track_caller]
fn assert_at(outcome: Result<(), Box<Fault>>, kind: FaultKind, mark: &str) -> Box<Fault> {
    let fault = outcome.expect_err("the simulator should stop");
    let location = fault.location.expect("the fault should have a line");
    assert_eq!(
        (fault.kind, location.file(), location.line()),
        (kind, file!(), line_of(mark)),
        "{fault}"
    );
    fault
}

/// Defines a kernel, and a test that it is caught at the line marked with its name.
macro_rules! caught {
    ($name:ident, $kind:ident, $config:expr, |$input:pat_param, $output:pat_param| $body:block $(, |$fault:ident| $check:expr)?) => {
        #[test]
        fn $name() {
            #[kernel]
            fn faulty($input: Global<u32>, $output: GlobalMut<u32>) $body

            let _fault = assert_at(run(faulty(), $config), FaultKind::$kind, stringify!($name));
            $(let $fault = _fault; $check;)?
        }
    };
}

fn one_block(threads: u32) -> LaunchConfig {
    LaunchConfig::new(1, threads)
}

fn own() -> u32 {
    thread::thread_idx_x()
}

/// How a fault's text refers to the marked line.
fn mention(mark: &str) -> String {
    format!("{}:{}", file!(), line_of(mark))
}

caught!(
    read_past_the_end,
    OutOfBounds,
    LaunchConfig::new(2, 32),
    |input, output| {
        let next = input.load(thread::index_1d() + 1); // marks: read_past_the_end
        output.store(thread::index_1d(), next);
    },
    |fault| {
        assert_eq!(fault.thread, Some((Dim3([1, 0, 0]), Dim3([31, 0, 0]))));
        let expected = format!(
            "out-of-bounds access in kernel `faulty`, block (1, 0, 0), thread (31, 0, 0), at {}: \
         it reads 4 bytes at offset 256 of a buffer of 256 bytes",
            mention("read_past_the_end")
        );
        assert_eq!(fault.to_string(), expected);
    }
);

caught!(
    write_before_the_start,
    OutOfBounds,
    one_block(1),
    |_, output| {
        output.store(thread::index_1d().wrapping_sub(1), 0); // marks: write_before_the_start
    },
    |fault| assert!(fault.detail.contains("offset -4"))
);

caught!(count_from_other_than_zero, Race, LaunchConfig::new(9, 32), |_, output| {
    grid::is_last_to_arrive(output, 9); // marks: count_from_other_than_zero
});

#[test]
fn write_after_handing_over() {
    #[kernel]
    fn faulty(_: Global<u32>, output: GlobalMut<u32>) {
        let is_last = grid::is_last_to_arrive(output, 2);
        output.store(1_u32, is_last.into()); // marks: write_after_handing_over
    }
    let (stream, config) = (&mut Stream::new(Tier::Sm75), LaunchConfig::new(2, 1));
    let outcome = launch(stream, faulty(), config, &words(), &mut Words([0; 64]));
    assert_at(outcome, FaultKind::Race, "write_after_handing_over");
}

caught!(
    load_among_atomics,
    Race,
    one_block(2),
    |_, output| {
        output.atomic_add(0_u32, 1); // marks: one_of_the_atomics
        if own() == 1 {
            output.load(0_u32); // marks: load_among_atomics
        }
    },
    |fault| {
        let earlier = format!("atomically updates at {}", mention("one_of_the_atomics"));
        assert!(fault.detail.contains(&earlier), "{fault}");
    }
);

caught!(atomic_after_a_load, Race, one_block(2), |_, output| {
    if own() == 0 {
        output.load(0_u32);
    }
    output.atomic_max(0_u32, 1); // marks: atomic_after_a_load
});

caught!(atomic_without_waiting_for_the_zero, Race, one_block(2), |_, _| {
    let count = shared_array::<u32, 1>();
    if own() == 0 {
        count.store(0_u32, 0);
    }
    count.atomic_add(0_u32, 1); // marks: atomic_without_waiting_for_the_zero
});

caught!(atomic_on_unwritten_memory, Unwritten, one_block(1), |_, _| {
    shared_array::<u32, 1>().atomic_add(0_u32, 1); // marks: atomic_on_unwritten_memory
});

#[test]
fn a_barrier_does_not_order_the_atomics_of_other_blocks() {
    #[kernel]
    fn faulty(_: Global<u32>, output: GlobalMut<u32>) {
        output.atomic_add(0_u32, 1);
        thread::sync_threads();
        output.load(0_u32);
    }
    run(faulty(), one_block(64)).unwrap();
    assert_eq!(run(faulty(), LaunchConfig::new(2, 64)).unwrap_err().kind, FaultKind::Race);
}

/// Copies a tile of eight rows to `offset`, and reads it without waiting.
#[kernel]
fn hasty_tile_copy(map: simt::TensorMap, offset: u32) {
    let (landed, tile) =
        (MBarrier::at(shared_array::<u64, 1>()), dynamic_shared::<qgemm::f16>().offset(offset));
    landed.init(1);
    landed.arrive_expecting(1024);
    landed.copy_tile(SwizzledTile::new(tile), map, 0, 0); // marks: tile_copy_misaligned
    tile.load(0_u32); // marks: tile_not_waited_for
}

#[test]
fn mistakes_with_a_tensor_map() {
    let (descriptor, matrix) = (simt::TensorMap::simulated_descriptor([2, 64], 128, 8), words());
    let map = simt::TensorMap::new(descriptor, Global::from_slice(&matrix.0).cast());
    // SAFETY: the matrix outlives the launches.
    let run = |offset: u32| unsafe {
        Stream::new(Tier::Sm90a).launch(
            &hasty_tile_copy(),
            &one_block(1).shared_bytes(2048),
            (map, offset),
        )
    };
    assert_at(run(64), FaultKind::Misaligned, "tile_copy_misaligned");
    assert_at(run(512), FaultKind::PendingCopy, "tile_not_waited_for");
}

caught!(run_into_the_next_shared_array, OutOfBounds, one_block(33), |_, _| {
    let first = shared_array::<u32, 32>();
    let _second = shared_array::<u32, 32>();
    first.store(own(), 0); // marks: run_into_the_next_shared_array
});

caught!(too_little_dynamic_memory, OutOfBounds, one_block(32).shared_bytes(124), |_, _| {
    dynamic_shared::<u32>().store(own(), 0); // marks: too_little_dynamic_memory
});

caught!(stray_prefetch, OutOfBounds, one_block(1), |input, _| {
    input.prefetch(64_u32); // marks: stray_prefetch
});

caught!(
    misaligned_vector,
    Misaligned,
    one_block(4),
    |input, output| {
        let vector = input.load_vector::<4>(2 * own()); // marks: misaligned_vector
        output.store(own(), vector[0]);
    },
    |fault| assert_eq!(fault.thread.unwrap().1, Dim3([1, 0, 0]))
);

caught!(partly_unwritten_word, Unwritten, one_block(1), |_, output| {
    let shared = shared_array::<u32, 1>();
    shared.cast::<u16>().store(0_u32, 1);
    output.store(0_u32, shared.load(0_u32)); // marks: partly_unwritten_word
});

// Thread 0 runs first, so the values come out right: only the order of events shows the race.
caught!(
    missing_barrier,
    Race,
    one_block(64),
    |input, output| {
        let shared = shared_array::<u32, 1>();
        if own() == 0 {
            shared.store(0_u32, input.load(0_u32)); // marks: the unguarded write
        }
        output.store(own(), shared.load(0_u32)); // marks: missing_barrier
    },
    |fault| assert!(fault.detail.contains(&mention("the unguarded write")), "{fault}")
);

caught!(scratch_reused_too_soon, Race, one_block(64), |_, output| {
    let shared = shared_array::<u32, 64>();
    for round in 0..2 {
        shared.store(own(), round); // marks: scratch_reused_too_soon
        thread::sync_threads();
        output.store(own(), shared.load((own() + 1) % 64) + shared.load((own() + 63) % 64));
        warp::sync_warp();
    }
});

caught!(
    one_reader_of_many_is_not_waited_for,
    Race,
    one_block(64),
    |_, _| {
        let shared = shared_array::<u32, 1>();
        if own() == 0 {
            shared.store(0_u32, 1);
        }
        thread::sync_threads();
        if own() < 32 || own() == 63 {
            shared.load(0_u32);
        }
        warp::sync_warp();
        if own() == 31 {
            shared.store(0_u32, 2); // marks: one_reader_of_many_is_not_waited_for
        }
    },
    |fault| assert!(fault.detail.contains("thread (63, 0, 0)"), "{fault}")
);

caught!(shuffles_order_no_memory, Race, one_block(32), |_, output| {
    let shared = shared_array::<u32, 32>();
    shared.store(own(), 1);
    let neighbour = warp::shuffle_xor(own(), 1);
    output.store(own(), shared.load(neighbour)); // marks: shuffles_order_no_memory
});

caught!(threads_share_an_output, Race, one_block(2), |_, output| {
    output.store(0_u32, own()); // marks: threads_share_an_output
});

caught!(
    blocks_share_an_output,
    Race,
    LaunchConfig::new(2, 32),
    |_, output| {
        thread::sync_threads();
        output.store(own(), 1); // marks: blocks_share_an_output
    },
    |fault| assert!(fault.detail.contains("blocks run in no order"))
);

caught!(copy_not_waited_for, PendingCopy, one_block(1), |input, output| {
    let shared = shared_array::<u32, 8>();
    for first in [0_u32, 4] {
        async_copy::start(shared.offset(first), input.offset(first));
        async_copy::commit();
    }
    async_copy::wait::<1>();
    output.store(0_u32, shared.load(0_u32));
    output.store(1_u32, shared.load(4_u32)); // marks: copy_not_waited_for
});

caught!(copy_not_committed, PendingCopy, one_block(1), |input, output| {
    let shared = shared_array::<u32, 4>();
    async_copy::start(shared, input);
    async_copy::wait::<0>();
    output.store(0_u32, shared.load(0_u32)); // marks: copy_not_committed
});

caught!(barrier_before_the_wait_for_a_copy, Race, one_block(2), |input, output| {
    let shared = shared_array::<u32, 4>();
    if own() == 1 {
        async_copy::start(shared, input);
    }
    async_copy::commit();
    thread::sync_threads();
    async_copy::wait::<0>();
    output.store(own(), shared.load(0_u32)); // marks: barrier_before_the_wait_for_a_copy
});

caught!(
    early_return_before_a_barrier,
    Divergence,
    one_block(64),
    |_, _| {
        if own() >= 50 {
            return;
        }
        thread::sync_threads(); // marks: early_return_before_a_barrier
    },
    |fault| assert_eq!(fault.detail, "50 of 64 threads wait here; thread (50, 0, 0) never comes")
);

caught!(two_different_barriers, Divergence, one_block(2), |_, output| {
    if own() == 0 {
        thread::sync_threads();
        output.store(0_u32, 0);
    } else {
        thread::sync_threads(); // marks: two_different_barriers
    }
});

caught!(shuffle_in_a_branch, Divergence, one_block(32), |_, output| {
    if own() < 16 {
        output.store(own(), warp::sum(own())); // marks: shuffle_in_a_branch
    }
    thread::sync_threads();
});

caught!(shuffle_from_a_missing_lane, Divergence, one_block(20), |_, output| {
    output.store(own(), warp::shuffle_down(own(), 1)); // marks: shuffle_from_a_missing_lane
});

caught!(too_much_in_shared_arrays, Limit, one_block(1), |_, _| {
    shared_array::<u8, { 40 << 10 }>();
    shared_array::<u8, { 9 << 10 }>(); // marks: too_much_in_shared_arrays
});

caught!(shared_array_in_a_loop, Limit, one_block(1), |_, _| {
    for _ in 0..2 {
        shared_array::<u8, 16>(); // marks: shared_array_in_a_loop
    }
});

caught!(arriving_is_not_waiting, Race, one_block(64), |_, output| {
    let shared = shared_array::<u32, 1>();
    if own() == 0 {
        shared.store(0_u32, 1);
    }
    NamedBarrier::new(1, 64).arrive();
    output.store(own(), shared.load(0_u32)); // marks: arriving_is_not_waiting
});

caught!(
    named_barrier_for_too_many,
    Divergence,
    one_block(64),
    |_, _| {
        NamedBarrier::new(1, 96).sync(); // marks: named_barrier_for_too_many
    },
    |fault| assert!(fault.detail.contains("64 of 96 arrivals"))
);

caught!(mbarrier_used_too_soon, Race, one_block(2), |_, _| {
    let barrier = MBarrier::at(shared_array::<u64, 1>());
    if own() == 0 {
        barrier.init(2);
    }
    barrier.arrive(); // marks: mbarrier_used_too_soon
});

/// A barrier on which `copied` of `announced` bytes have been copied, and where they went.
fn start_bulk_copy(
    input: Global<u32>,
    announced: u32,
    copied: u32,
) -> (MBarrier, simt::Shared<u32>) {
    let (barrier, tile) = (MBarrier::at(shared_array::<u64, 1>()), shared_array::<u32, 8>());
    barrier.init(1);
    barrier.arrive_expecting(announced);
    barrier.copy(tile, input, copied); // marks: bulk_copy_of_an_odd_size
    (barrier, tile)
}

caught!(bulk_copy_not_waited_for, PendingCopy, one_block(1), |input, output| {
    let (_, tile) = start_bulk_copy(input, 32, 32);
    output.store(0_u32, tile.load(0_u32)); // marks: bulk_copy_not_waited_for
});

caught!(
    fewer_bytes_than_announced,
    Divergence,
    one_block(1),
    |input, _| {
        start_bulk_copy(input, 32, 16).0.wait(0); // marks: fewer_bytes_than_announced
    },
    |fault| assert!(fault.detail.contains("lacks 16 bytes"))
);

caught!(bulk_copy_of_an_odd_size, Misaligned, one_block(1), |input, _| {
    start_bulk_copy(input, 24, 24);
});

caught!(stage_released_before_it_is_read, Race, one_block(33).shared_bytes(16), |input, output| {
    let mut ring = Ring::new(shared_array::<u64, 2>(), dynamic_shared(), 1, 16, Release::ByWarp);
    if own() < 32 {
        ring.init(1);
    }
    thread::sync_threads();
    for _ in 0..2 {
        if own() == 32 {
            let (stage, full) = ring.produce(16);
            full.copy(stage.cast(), input, 16); // marks: stage_released_before_it_is_read
        } else {
            let stage = ring.wait();
            ring.release();
            output.store(own(), stage.cast().load(0_u32));
        }
    }
});

caught!(half_a_warpgroup, Divergence, one_block(128), |_, _| {
    if own() < 64 {
        warpgroup::release_registers::<24>(); // marks: half_a_warpgroup
    }
});

caught!(tile_off_its_alignment, Misaligned, one_block(128).shared_bytes(2048), |_, _| {
    dynamic_shared::<u32>().store_vector(4 * own(), [0; 4]);
    thread::sync_threads();
    let (a, tile) = (
        [Fragment::new([0; 4]); 4],
        SwizzledTile::<qgemm::f16>::new(dynamic_shared().offset(64_u32)),
    );
    warpgroup::mma(a, tile, &mut [[0.0; 4]]); // marks: tile_off_its_alignment
});

/// A warpgroup, with room for the B of [`operands`].
fn one_warpgroup() -> LaunchConfig {
    one_block(128).shared_bytes(8192)
}

fn zero_operand() -> OperandTile<qgemm::f16, 4> {
    OperandTile::from_words(|_| 0)
}

/// The A, B and C of a `wgmma`, all zeros.
fn operands() -> (OperandTile<qgemm::f16, 4>, SwizzledTile<qgemm::f16>, AccumulatorTile<8>) {
    dynamic_shared::<u32>().store_vector(16 * own(), [0; 16]);
    fence_async();
    thread::sync_threads();
    (zero_operand(), SwizzledTile::new(dynamic_shared()), AccumulatorTile::ZERO)
}

caught!(
    sums_read_in_flight,
    PendingMma,
    one_warpgroup(),
    |_, output| {
        let (a, b, mut sums) = operands();
        warpgroup::issue(&a, b, &mut sums); // marks: the wgmma in flight
        output.store(0_u32, sums[0][0].to_bits()); // marks: sums_read_in_flight
    },
    |fault| assert!(fault.detail.contains(&mention("the wgmma in flight")), "{fault}")
);

caught!(sums_written_in_flight, PendingMma, one_warpgroup(), |_, _| {
    let (a, b, mut sums) = operands();
    warpgroup::issue_transposed(&a, b, &mut sums);
    sums[3] = [1.0; 4]; // marks: sums_written_in_flight
});

caught!(sums_of_the_group_left_pending, PendingMma, one_warpgroup(), |_, _| {
    let ((a, b, _), mut sums) = (operands(), [AccumulatorTile::<8>::ZERO; 2]);
    warpgroup::issue(&a, b, &mut sums[0]);
    warpgroup::issue(&a, b, &mut sums[1]);
    warpgroup::wait::<1>(&mut sums);
    sums[0].for_each(|_, _, _| ());
    sums[1].for_each(|_, _, _| ()); // marks: sums_of_the_group_left_pending
});

caught!(
    sums_that_the_wait_does_not_name,
    PendingMma,
    one_warpgroup(),
    |_, _| {
        let (a, b, mut sums) = operands();
        warpgroup::issue(&a, b, &mut sums);
        warpgroup::wait::<0>(&mut AccumulatorTile::<8>::default());
        sums.fragments(); // marks: sums_that_the_wait_does_not_name
    },
    |fault| assert!(fault.detail.contains("has named them"), "{fault}")
);

caught!(
    sums_replaced_in_flight,
    PendingMma,
    one_warpgroup(),
    |_, _| {
        let (a, b, mut sums) = operands();
        warpgroup::issue(&a, b, &mut sums); // marks: sums_replaced_in_flight
        sums = AccumulatorTile::ZERO;
        warpgroup::wait::<0>(&mut sums);
    },
    |fault| assert!(fault.detail.contains("accumulators are overwritten"), "{fault}")
);

caught!(operand_written_in_flight, PendingMma, one_warpgroup(), |_, _| {
    let (mut a, b, mut sums) = operands();
    warpgroup::issue(&a, b, &mut sums);
    a[0] = Fragment::new([1; 4]); // marks: operand_written_in_flight
});

caught!(
    one_operand_for_every_iteration,
    PendingMma,
    one_warpgroup(),
    |_, _| {
        let (_, b, mut sums) = operands();
        for _ in 0..2 {
            let a = zero_operand();
            warpgroup::issue(&a, b, &mut sums); // marks: one_operand_for_every_iteration
            warpgroup::wait::<1>(&mut sums);
        }
        warpgroup::wait::<0>(&mut sums);
    },
    |fault| assert!(fault.detail.contains("A operand is overwritten"), "{fault}")
);

caught!(block_ends_with_a_wgmma_in_flight, PendingMma, one_warpgroup(), |_, _| {
    let (a, b, mut sums) = operands();
    warpgroup::issue(&a, b, &mut sums); // marks: block_ends_with_a_wgmma_in_flight
});

caught!(
    forgetting_the_registers_is_no_wait,
    PendingMma,
    one_warpgroup(),
    |_, _| {
        let (a, b, mut sums) = operands();
        warpgroup::issue(&a, b, &mut sums); // marks: forgetting_the_registers_is_no_wait
        std::mem::forget((a, sums));
    },
    |fault| assert!(fault.detail.contains("the thread ends"), "{fault}")
);

caught!(tile_overwritten_in_flight, PendingMma, one_warpgroup(), |_, _| {
    let (a, b, mut sums) = operands();
    warpgroup::issue(&a, b, &mut sums);
    thread::sync_threads();
    dynamic_shared::<u32>().store(own(), 1); // marks: tile_overwritten_in_flight
    warpgroup::wait::<0>(&mut sums);
});

caught!(barrier_before_the_wait_for_a_wgmma, Race, one_warpgroup(), |_, _| {
    let (a, b, mut sums) = operands();
    warpgroup::issue(&a, b, &mut sums);
    thread::sync_threads();
    warpgroup::wait::<0>(&mut sums);
    dynamic_shared::<u32>().store(own(), 1); // marks: barrier_before_the_wait_for_a_wgmma
});

#[test]
fn stores_need_a_fence_before_a_wgmma_reads_them() {
    /// The input's first word says where the fence is.
    #[kernel]
    fn fenced_at(input: Global<u32>, _: GlobalMut<u32>) {
        let fence_if_at = |place: u32| {
            if input.load(0_u32) == place {
                fence_async();
            }
        };
        let (a, mut sums) = (zero_operand(), AccumulatorTile::<8>::ZERO);
        fence_if_at(1);
        dynamic_shared::<u32>().store_vector(16 * own(), [0; 16]); // marks: the unfenced store
        fence_if_at(2);
        thread::sync_threads();
        fence_if_at(3);
        warpgroup::issue(&a, SwizzledTile::new(dynamic_shared()), &mut sums); // marks: the unfenced read
        warpgroup::wait::<0>(&mut sums);
    }

    let run = |place| {
        let stream = &mut Stream::new(Tier::Sm90a);
        launch(stream, fenced_at(), one_warpgroup(), &Words([place; 64]), &mut words())
    };
    for nowhere_or_too_early in [0, 1] {
        let fault = assert_at(run(nowhere_or_too_early), FaultKind::Unfenced, "the unfenced read");
        assert!(fault.detail.contains(&format!(":{}", line_of("the unfenced store"))), "{fault}");
    }
    run(2).unwrap();
    run(3).unwrap();
}

caught!(fence_before_the_wait_for_a_copy, Unfenced, one_warpgroup(), |input, _| {
    let (a, b, mut sums) = (zero_operand(), dynamic_shared::<u32>(), AccumulatorTile::<2>::ZERO);
    async_copy::start(b.offset(4 * own()), input);
    async_copy::commit();
    fence_async();
    async_copy::wait::<0>();
    thread::sync_threads();
    warpgroup::issue(&a, SwizzledTile::new(b.cast()), &mut sums); // marks: fence_before_the_wait_for_a_copy
    warpgroup::wait::<0>(&mut sums);
});

caught!(tma_over_a_store, Unfenced, one_block(1), |input, _| {
    let (full, staged) = (MBarrier::at(shared_array::<u64, 1>()), shared_array::<u32, 4>());
    full.init(1);
    staged.store(0_u32, 0);
    full.arrive_expecting(16);
    full.copy(staged, input, 16); // marks: tma_over_a_store
});

caught!(an_array_that_no_host_has_room_for, Limit, one_block(1), |_, _| {
    shared_array::<u8, { 1 << 40 }>(); // marks: an_array_that_no_host_has_room_for
});

#[test]
fn a_profile_can_limit_the_steps_of_a_thread() {
    #[kernel]
    fn waiting_for_a_zero(input: Global<u32>, _: GlobalMut<u32>) {
        while input.load(0_u32) != 0 {} // marks: the endless loop
    }

    let (mut stream, mut options) = (Stream::new(Tier::Sm75), ProfileOptions::default());
    options.most_steps = 2;
    stream.start_profiling_with(options);
    launch(&mut stream, copy(), one_block(64), &words(), &mut words()).unwrap();
    let outcome = launch(&mut stream, waiting_for_a_zero(), one_block(1), &words(), &mut words());
    assert_at(outcome, FaultKind::Endless, "the endless loop");
}

#[test]
fn a_stage_is_released_only_after_the_wait_for_its_wgmma() {
    /// The input's first word says whether the consumers release too early.
    #[kernel]
    fn consume_twice(input: Global<u32>, _: GlobalMut<u32>) {
        let barriers = shared_array::<u64, 2>();
        let mut ring = Ring::new(barriers, dynamic_shared(), 1, 1024, Release::ByWarp);
        if own() < 32 {
            ring.init(4);
        }
        thread::sync_threads();
        let (a, mut sums) = (zero_operand(), AccumulatorTile::<1>::ZERO);
        for _ in 0..2 {
            if own() == 128 {
                let (stage, full) = ring.produce(1024);
                for first in (0..256_u32).step_by(64) {
                    full.copy(stage.cast().offset(first), input, 256); // marks: the refill
                }
                continue;
            }
            warpgroup::issue(&a, SwizzledTile::new(ring.wait().cast()), &mut sums);
            if input.load(0_u32) != 0 {
                ring.release();
                warpgroup::wait::<0>(&mut sums);
            } else {
                warpgroup::wait::<0>(&mut sums);
                ring.release();
            }
        }
    }

    let (stream, config) = (&mut Stream::new(Tier::Sm90a), one_block(129).shared_bytes(1024));
    launch(stream, consume_twice(), config, &Words([0; 64]), &mut words()).unwrap();
    // The consumers get to their wait before the producer's turn comes, so this is found as a race.
    assert_at(run(consume_twice(), config), FaultKind::Race, "the refill");
}

#[test]
fn each_tier_has_its_cards_shared_memory() {
    #[kernel]
    fn with_an_array(_input: Global<u32>, _output: GlobalMut<u32>) {
        shared_array::<u8, 16>(); // marks: the array on top
    }

    for (tier, kilobytes) in [(Tier::Sm75, 64), (Tier::Sm80, 99), (Tier::Sm90a, 227)] {
        let run = |kernel, dynamic_bytes| {
            let config = one_block(1).shared_bytes(dynamic_bytes);
            launch(&mut Stream::new(tier), kernel, config, &words(), &mut words())
        };
        let most = kilobytes << 10;
        run(copy(), most).unwrap();
        assert_at(run(copy(), most + 1), FaultKind::Limit, "the launch");
        // The dynamic part is aligned to 1024 bytes, so the smallest array takes that many.
        run(with_an_array(), most - 1024).unwrap();
        assert_at(run(with_an_array(), most - 1023), FaultKind::Limit, "the array on top");
    }
}

#[test]
fn an_instruction_past_the_tier() {
    #[kernel]
    fn fencing(_input: Global<u32>, _output: GlobalMut<u32>) {
        fence_async(); // marks: the fence
    }

    let outcome =
        launch(&mut Stream::new(Tier::Sm80), fencing(), one_block(1), &words(), &mut words());
    assert_at(outcome, FaultKind::Limit, "the fence");
}

#[kernel(max_threads = 256)]
fn copy(input: Global<u32>, output: GlobalMut<u32>) {
    let value = input.load(thread::index_1d()); // marks: the early read
    output.store(thread::index_1d(), value); // marks: the early write
}

#[test]
fn launches_past_the_limits() {
    let too_much = [
        LaunchConfig::new(0, 32),
        LaunchConfig::new(1 << 31, 32),
        LaunchConfig::new((1, 65536), 32),
        LaunchConfig::new(1, (1, 1, 65)),
        LaunchConfig::new(1, (32, 9)),
        one_block(32).shared_bytes(228 << 10),
        LaunchConfig::new(3, 32).cluster(2),
        LaunchConfig::new(9, 32).cluster(9),
        LaunchConfig::new(2, 32).cluster(0),
    ];
    for config in too_much {
        assert_eq!(assert_at(run(copy(), config), FaultKind::Limit, "the launch").thread, None);
    }
}

#[test]
fn overlapping_launches_must_wait() {
    #[kernel]
    fn patient_copy(input: Global<u32>, output: GlobalMut<u32>) {
        if own() == 0 {
            grid::wait_for_previous();
        }
        thread::sync_threads();
        output.store(own(), input.load(own()));
    }

    let (mut a, mut b, mut c, mut stream) = (words(), words(), words(), Stream::new(Tier::Sm90a));
    let (config, early) = (one_block(64), one_block(64).overlapping());
    launch(&mut stream, copy(), config, &a, &mut b).unwrap();
    assert_at(
        launch(&mut stream, copy(), early, &b, &mut c),
        FaultKind::PreviousKernel,
        "the early read",
    );
    assert_at(
        launch(&mut stream, copy(), early, &words(), &mut a),
        FaultKind::PreviousKernel,
        "the early write",
    );
    launch(&mut stream, patient_copy(), early, &b, &mut c).unwrap();
    stream.synchronize();
    launch(&mut stream, copy(), early, &b, &mut c).unwrap();
}

#[test]
fn a_panic_names_its_thread_and_leaves_the_simulator_usable() {
    #[kernel]
    fn panicking(_input: Global<u32>, _output: GlobalMut<u32>) {
        thread::sync_threads();
        assert!(own() != 5, "five is unlucky");
        thread::sync_threads();
    }

    let fault = run(panicking(), one_block(32)).unwrap_err();
    assert_eq!(
        (fault.kind, fault.thread.unwrap().1, &*fault.detail),
        (FaultKind::Panic, Dim3([5, 0, 0]), "five is unlucky")
    );
    run(copy(), one_block(64)).unwrap();
}

#[test]
fn neighbouring_bytes_are_no_race() {
    #[kernel]
    fn bytes(_input: Global<u32>, output: GlobalMut<u32>) {
        output.cast::<u8>().store(thread::index_1d(), 1);
    }

    run(bytes(), LaunchConfig::new(85, 3)).unwrap();
}

fn two_blocks_in_a_cluster() -> LaunchConfig {
    LaunchConfig::new(2, 1).cluster(2)
}

/// A barrier for one arrival, which every block of the cluster has set up.
fn barrier_in_each_block() -> MBarrier {
    let barrier = MBarrier::at(shared_array::<u64, 1>());
    barrier.init(1);
    cluster::sync();
    barrier
}

caught!(a_neighbours_barrier_before_it_is_set_up, Race, two_blocks_in_a_cluster(), |_, _| {
    let barrier = MBarrier::at(shared_array::<u64, 1>());
    barrier.init(1);
    if cluster::rank() == 1 {
        barrier.arrive_in(0); // marks: a_neighbours_barrier_before_it_is_set_up
    }
    cluster::sync();
});

caught!(
    an_arrival_in_a_block_that_may_have_ended,
    EndedBlock,
    two_blocks_in_a_cluster(),
    |_, _| {
        let barrier = barrier_in_each_block();
        if cluster::rank() == 1 {
            barrier.arrive_in(0); // marks: an_arrival_in_a_block_that_may_have_ended
        }
    },
    |fault| assert_eq!(fault.thread.map(|(block, _)| block), Some(Dim3([1, 0, 0])))
);

caught!(global_memory_across_a_clusters_barrier, Race, two_blocks_in_a_cluster(), |_, output| {
    for turn in 0..2 {
        if cluster::rank() == turn {
            output.store(0_u32, turn); // marks: global_memory_across_a_clusters_barrier
        }
        cluster::sync();
    }
});

caught!(a_rank_past_the_cluster, OutOfBounds, two_blocks_in_a_cluster(), |_, _| {
    barrier_in_each_block().arrive_in(2); // marks: a_rank_past_the_cluster
});

caught!(a_multicast_that_a_neighbour_ignores, EndedBlock, two_blocks_in_a_cluster(), |input, _| {
    let (tile, barrier) = (shared_array::<u32, 4>(), barrier_in_each_block());
    if cluster::rank() == 0 {
        barrier.arrive_expecting(16);
        barrier.multicast(tile, input, 16); // marks: a_multicast_that_a_neighbour_ignores
        barrier.wait(0);
    }
});

caught!(a_multicast_over_what_a_neighbour_reads, Race, two_blocks_in_a_cluster(), |input, _| {
    let (tile, barrier) = (shared_array::<u32, 4>(), barrier_in_each_block());
    for turn in 0..2 {
        barrier.arrive_expecting(16);
        if cluster::rank() == turn {
            barrier.multicast(tile, input, 16); // marks: a_multicast_over_what_a_neighbour_reads
        }
        barrier.wait(turn);
        tile.load(0_u32);
    }
    cluster::sync();
});

caught!(
    a_block_that_misses_its_clusters_barrier,
    Divergence,
    two_blocks_in_a_cluster(),
    |_, _| {
        if cluster::rank() == 0 {
            cluster::sync(); // marks: a_block_that_misses_its_clusters_barrier
        }
    },
    |fault| assert!(
        fault.detail.contains("1 of 2 threads") && fault.detail.contains("block (1, 0, 0)")
    )
);

caught!(
    a_blocks_barrier_does_not_order_its_cluster,
    Race,
    two_blocks_in_a_cluster(),
    |_, output| {
        thread::sync_threads();
        output.store(0_u32, 1); // marks: a_blocks_barrier_does_not_order_its_cluster
    }
);

caught!(
    a_store_to_an_a_in_shared_memory,
    PendingMma,
    LaunchConfig::new(1, 128).shared_bytes(9 << 10),
    |_, _| {
        let words = dynamic_shared::<u32>();
        (own()..9 << 8).step_by(128).for_each(|word| words.store(word, 0));
        fence_async();
        thread::sync_threads();
        let [a, b] =
            [0, 8 << 8].map(|word: u32| SwizzledTile::<qgemm::f16>::new(words.offset(word).cast()));
        let mut sums = AccumulatorTile::<1>::ZERO;
        warpgroup::issue_afresh(SharedOperand::swizzled(a, 1), b, &mut sums);
        words.store(own(), 1); // marks: a_store_to_an_a_in_shared_memory
        warpgroup::wait::<0>(&mut sums);
    },
    |fault| assert!(fault.detail.contains("overwrites A"))
);
