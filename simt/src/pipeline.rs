//! A ring of buffers in shared memory, which a producer fills by TMA while consumer warps empty it.
//!
//! Each *stage* has two barriers. `full` ends a phase when the stage's bytes have landed, and `empty`
//! when every consumer has released it. Both sides go round the ring with a [`Ring`] of their own.

use crate::barrier::MBarrier;
use crate::{Shared, warp};

/// One thread's place in a ring (`sm_90a`).
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    barriers: Shared<u64>,
    buffers: Shared<u8>,
    stages: u32,
    stage_bytes: u32,
    stage: u32,
    /// How often this thread has gone round, modulo 2.
    lap: u32,
}

impl Ring {
    /// A ring of `stages` buffers of `stage_bytes` each, which needs two `barriers` for each stage.
    #[inline]
    pub fn new(barriers: Shared<u64>, buffers: Shared<u8>, stages: u32, stage_bytes: u32) -> Self {
        Self { barriers, buffers, stages, stage_bytes, stage: 0, lap: 0 }
    }

    /// Sets the barriers up. Every lane of one warp does this, before a `sync_threads`.
    #[inline]
    #[track_caller]
    pub fn init(self, consumer_warps: u32) {
        let ours = Self { stage: warp::lane_id(), ..self };
        if ours.stage < self.stages {
            ours.full().init(1);
            ours.empty().init(consumer_warps);
        }
    }

    /// For the one producing thread: waits for the next stage to be empty, and returns it with the
    /// barrier on which to [`copy`](MBarrier::copy) exactly `bytes` into it.
    #[inline]
    #[track_caller]
    pub fn produce(&mut self, bytes: u32) -> (Shared<u8>, MBarrier) {
        let (buffer, full) = (self.buffer(), self.full());
        self.empty().wait(self.lap ^ 1);
        full.arrive_expecting(bytes);
        self.advance();
        (buffer, full)
    }

    /// For a consumer: waits for the next stage to be full, and returns it.
    #[inline]
    #[track_caller]
    pub fn wait(&self) -> Shared<u8> {
        self.full().wait(self.lap);
        self.buffer()
    }

    /// For a whole consumer warp: hands back the stage that it waited for.
    #[inline]
    #[track_caller]
    pub fn release(&mut self) {
        warp::sync_warp();
        if warp::lane_id() == 0 {
            self.empty().arrive();
        }
        self.advance();
    }

    #[inline]
    fn buffer(&self) -> Shared<u8> {
        self.buffers.offset(self.stage * self.stage_bytes)
    }

    #[inline]
    fn full(&self) -> MBarrier {
        MBarrier::at(self.barriers.offset(self.stage))
    }

    #[inline]
    fn empty(&self) -> MBarrier {
        MBarrier::at(self.barriers.offset(self.stage).offset(self.stages))
    }

    #[inline]
    fn advance(&mut self) {
        self.stage += 1;
        if self.stage == self.stages {
            (self.stage, self.lap) = (0, self.lap ^ 1);
        }
    }
}
