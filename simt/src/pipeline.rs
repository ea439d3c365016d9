//! A ring of buffers in shared memory, which a producer fills by TMA while consumer warps empty it.
//!
//! Each *stage* has two barriers. `full` ends a phase when the stage's bytes have landed, and `empty`
//! when every consumer has released it. Both sides go round the ring with a [`Ring`] of their own.

use crate::barrier::{MBarrier, fence_async};
use crate::{Shared, Tier, warp};

/// How many stages of `stage_bytes` fit a block's shared memory beside what is `taken`, up to the `most` that it has barriers for.
#[inline]
pub const fn stages_that_fit(taken: u32, stage_bytes: u32, most: u32) -> u32 {
    let that_fit = (Tier::Sm90a.dynamic_shared_room() - taken) / stage_bytes;
    if that_fit < most { that_fit } else { most }
}

/// Who hands a stage back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Release {
    /// One lane for its whole warp, which is cheaper. NVIDIA's racecheck can't follow this for data
    /// that the other lanes have loaded, so keep it for data that only `wgmma` reads.
    ByWarp,
    /// Each lane for itself, unless the ring is [shared](Ring::shared_by).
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
    /// The blocks that fill one another's stages.
    blocks: u32,
    /// The stage that is next for this thread.
    stage: u32,
    /// How often it has gone round, modulo 2.
    lap: u32,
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
        Self { barriers, buffers, stages, stage_bytes, release, blocks: 1, stage: 0, lap: 0 }
    }

    /// The same ring for all the `blocks` of a [cluster](crate::cluster), whose producers
    /// [`multicast`](MBarrier::multicast). A stage is then empty only when the consumers of every block have released it.
    #[inline]
    #[must_use]
    pub fn shared_by(self, blocks: u32) -> Self {
        Self { blocks, ..self }
    }

    /// Sets the barriers up. Every lane of one warp does this, before a `sync_threads`, or for a shared ring before a
    /// `cluster::sync`.
    #[inline]
    #[track_caller]
    pub fn init(self, consumer_warps: u32) {
        let is_by_lane = self.release == Release::ByLane && self.blocks == 1;
        let releases = consumer_warps * if is_by_lane { warp::SIZE } else { self.blocks };
        // A warp sets barriers up one at a time, however many of its lanes ask.
        if warp::elect() {
            for stage in 0..self.stages {
                Self { stage, ..self }.full().init_unfenced(1);
                Self { stage, ..self }.empty().init_unfenced(releases);
            }
            fence_async();
        }
    }

    // ANCHOR: turns
    /// For the one producing thread: waits for the next stage to be empty, and returns it with the
    /// barrier on which to [`copy`](MBarrier::copy) exactly `bytes` into it.
    #[inline]
    #[track_caller]
    pub fn produce(&mut self, bytes: u32) -> (Shared<u8>, MBarrier) {
        let (buffer, full) = self.reserve();
        full.arrive_expecting(bytes);
        (buffer, full)
    }

    /// The same without the arrival, for a producer that has more to do before that.
    #[inline]
    #[track_caller]
    pub fn reserve(&mut self) -> (Shared<u8>, MBarrier) {
        let (buffer, full) = (self.buffer(), self.full());
        self.empty().wait(self.lap ^ 1);
        self.skip();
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
        if self.release == Release::ByLane && self.blocks == 1 {
            self.empty().arrive();
        } else {
            warp::sync_warp();
            // One lane tells each block.
            match (warp::lane_id(), self.blocks) {
                (0, 1) => self.empty().arrive(),
                (lane, blocks @ 2..) if lane < blocks => self.empty().arrive_in(lane),
                _ => {}
            }
        }
        self.skip();
    }
    // ANCHOR_END: turns

    /// The number of the stage that is next for this thread.
    #[inline]
    pub fn stage(&self) -> u32 {
        self.stage
    }

    /// Goes on to the stage after that, and leaves this one to another thread, or to a copy of the ring. A consumer that keeps
    /// a `wgmma` in flight waits with one copy, and releases with another that follows it.
    #[inline]
    pub fn skip(&mut self) {
        self.stage += 1;
        if self.stage == self.stages {
            (self.stage, self.lap) = (0, self.lap ^ 1);
        }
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
}
