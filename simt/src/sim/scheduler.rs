//! Runs the threads of a block as coroutines, each until it has to wait for another.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::PoisonError;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::block::Block;
use super::collectives::Arrival;
use super::fault::{Checked, Mistake, exhausted};
use super::launch::Launch;
use super::{Fault, FaultKind, headroom};

/// Enough for an unoptimized kernel that panics with a backtrace. Only touched pages cost memory.
const STACK_BYTES: usize = 512 << 10;

/// A thread yields `Ok` to wait for others, and `Err` to stop its block.
type Thread = Coroutine<(), Checked, (), DefaultStack>;

thread_local! {
    /// The block that this CPU thread is running. It lives in `run_block`, whatever the type says.
    static BLOCK: Cell<*const RefCell<Block<'static>>> = const { Cell::new(ptr::null()) };
    /// The way back from the running coroutine to the scheduler.
    static YIELDER: Cell<*const Yielder<(), Checked>> = const { Cell::new(ptr::null()) };
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

/// Runs cluster `number` of `launch`, which is mostly a single block, with `body` as each of its threads.
pub fn run_block(launch: &Launch, number: u64, body: &dyn Fn()) -> Result<(), Box<Fault>> {
    let block = RefCell::new(Block::new(launch, number));
    let mut threads: Vec<Option<Thread>> = (0..block.borrow().clocks.len()).map(|_| None).collect();
    BLOCK.set(ptr::from_ref(&block).cast());
    let outcome = take_turns(&block, &mut threads, body);
    BLOCK.set(ptr::null());
    // After a fault, dropping the threads that still wait unwinds their stacks.
    drop(threads);
    if let Some((tally, recorder)) = launch.tally.as_ref().zip(block.borrow_mut().recorder.take()) {
        let counted = recorder.finish();
        tally.lock().unwrap_or_else(PoisonError::into_inner).merge(counted);
    }
    outcome.map_err(|mistake| block.borrow().fault(*mistake))
}

fn take_turns(
    block: &RefCell<Block<'_>>,
    threads: &mut [Option<Thread>],
    body: &dyn Fn(),
) -> Checked {
    loop {
        let Some(next) = block.borrow_mut().runnable.pop_front() else {
            let mut block = block.borrow_mut();
            block.check_no_counter_waits()?;
            block.check_no_group_waits()?;
            return block.check_visited_blocks_were_running();
        };
        block.borrow_mut().current = next;
        let thread = match &mut threads[next] {
            Some(thread) => thread,
            unborn => unborn.insert(spawn(body)?),
        };
        match panic::catch_unwind(AssertUnwindSafe(|| thread.resume(()))).map_err(describe_panic)? {
            CoroutineResult::Yield(outcome) => outcome?,
            CoroutineResult::Return(()) => {
                SPARE_STACKS.with_borrow_mut(|stacks| {
                    stacks.extend(threads[next].take().map(Thread::into_stack))
                });
                block.borrow().check_no_wgmma_in_flight()?;
            }
        }
    }
}

fn spawn(body: &dyn Fn()) -> Checked<Thread> {
    let stack = SPARE_STACKS.with_borrow_mut(Vec::pop).map_or_else(new_stack, Ok)?;
    let run = move |yielder: &Yielder<(), Checked>, ()| {
        YIELDER.set(yielder);
        body();
    };
    // SAFETY: `run_block` drops every coroutine before it returns, so none outlives `body`.
    Ok(unsafe { Coroutine::with_stack_unchecked(stack, run) })
}

fn new_stack() -> Checked<DefaultStack> {
    let no_stack =
        |cause| exhausted(format_args!("a simulated thread can't have a stack: {cause}"));
    headroom::claim(STACK_BYTES)?;
    DefaultStack::new(STACK_BYTES).map_err(no_stack)
}

fn describe_panic(payload: Box<dyn Any + Send>) -> Box<Mistake> {
    let text = payload
        .downcast_ref::<&str>()
        .copied()
        .or(payload.downcast_ref::<String>().map(String::as_str));
    Box::new(Mistake {
        kind: FaultKind::Panic,
        site: None,
        detail: text.unwrap_or("no message").into(),
    })
}

/// Runs `action` on the block of the calling kernel thread.
#[inline]
pub fn with_block<R>(action: impl FnOnce(&mut Block<'_>) -> R) -> R {
    // SAFETY: the pointer is either null or set by the `run_block` that is running this thread.
    let block =
        unsafe { BLOCK.get().as_ref() }.expect("simt's primitives work only inside a kernel");
    action(&mut block.borrow_mut())
}

/// The same for a primitive that the host may call too. It then does nothing.
#[inline]
pub fn with_any_block(action: impl FnOnce(&mut Block<'_>)) {
    if !BLOCK.get().is_null() {
        with_block(action);
    }
}

/// Like [`with_block`], but a mistake ends the calling thread's block.
#[inline]
pub fn checked<R>(action: impl FnOnce(&mut Block<'_>) -> Checked<R>) -> R {
    with_block(action).unwrap_or_else(|mistake| {
        suspend(Err(mistake));
        unreachable!("a thread that made a mistake is never resumed")
    })
}

/// Returns once all the threads that `arrive` names have arrived.
pub fn converge(arrive: impl FnOnce(&mut Block<'_>) -> Checked<Arrival>) {
    if checked(arrive) == Arrival::Waits {
        suspend(Ok(()));
    }
}

fn suspend(reason: Checked) {
    let yielder = YIELDER.get();
    // SAFETY: each coroutine sets the pointer to its own yielder whenever it starts or resumes.
    unsafe { &*yielder }.suspend(reason);
    YIELDER.set(yielder);
}
