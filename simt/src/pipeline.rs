//! A ring of buffers in shared memory, which a producer fills by TMA while consumer warps empty it.
//!
//! Each *stage* has two barriers. `full` ends a phase when the stage's bytes have landed, and `empty`
//! when every consumer has released it. Both sides go round the ring with a [`Ring`] of their own.

use crate::barrier::MBarrier;
use crate::{Shared, warp};

/// Who hands a stage back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Release {
    /// One lane for its whole warp, which is cheaper. NVIDIA's racecheck can't follow this for data
    /// that the other lanes have loaded, so keep it for data that only `wgmma` reads.
    ByWarp,
    /// Each lane for itself.
    ByLane,
}

/// One thread's place in a ring (`sm_90a`).
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    barriers: Shared<u64>,
    buffers: Shared<u8>,
    stages: u32,
    stage_bytes: u32,
    release: Release,
    /// The stages that this thread has been through.
    turns: u32,
}

impl Ring {
    /// A ring of `stages` buffers of `stage_bytes` each, which needs two `barriers` for each stage.
    #[inline]
    pub fn new(
        barriers: Shared<u64>,
        buffers: Shared<u8>,
        stages: u32,
        stage_bytes: u32,
        release: Release,
    ) -> Self {
        Self { barriers, buffers, stages, stage_bytes, release, turns: 0 }
    }

    /// Sets the barriers up. Every lane of one warp does this, before a `sync_threads`.
    #[inline]
    #[track_caller]
    pub fn init(self, consumer_warps: u32) {
        let ours = Self { turns: warp::lane_id(), ..self };
        if ours.turns < self.stages {
            ours.full().init(1);
            ours.empty().init(
                consumer_warps * if self.release == Release::ByLane { warp::SIZE } else { 1 },
            );
        }
    }

    // ANCHOR: turns
    /// For the one producing thread: waits for the next stage to be empty, and returns it with the
    /// barrier on which to [`copy`](MBarrier::copy) exactly `bytes` into it.
    #[inline]
    #[track_caller]
    pub fn produce(&mut self, bytes: u32) -> (Shared<u8>, MBarrier) {
        let (buffer, full) = (self.buffer(), self.full());
        self.empty().wait(self.lap() ^ 1);
        full.arrive_expecting(bytes);
        self.turns += 1;
        (buffer, full)
    }

    /// For a consumer: waits for the next stage to be full, and returns it.
    #[inline]
    #[track_caller]
    pub fn wait(&self) -> Shared<u8> {
        self.full().wait(self.lap());
        self.buffer()
    }

    /// For a whole consumer warp: hands back the stage that it waited for.
    #[inline]
    #[track_caller]
    pub fn release(&mut self) {
        if self.release == Release::ByWarp {
            warp::sync_warp();
        }
        if self.release == Release::ByLane || warp::lane_id() == 0 {
            self.empty().arrive();
        }
        self.turns += 1;
    }
    // ANCHOR_END: turns

    #[inline]
    fn buffer(&self) -> Shared<u8> {
        self.buffers.offset(self.stage() * self.stage_bytes)
    }

    #[inline]
    fn full(&self) -> MBarrier {
        MBarrier::at(self.barriers.offset(self.stage()))
    }

    #[inline]
    fn empty(&self) -> MBarrier {
        MBarrier::at(self.barriers.offset(self.stage()).offset(self.stages))
    }

    #[inline]
    fn stage(&self) -> u32 {
        self.turns % self.stages
    }

    /// How often this thread has gone round, modulo 2.
    #[inline]
    fn lap(&self) -> u32 {
        self.turns / self.stages % 2
    }
}
