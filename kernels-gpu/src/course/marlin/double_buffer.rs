//! Two buffers in shared memory, which producer warps fill while consumer warps empty them.
//!
//! Both sides meet at one barrier for each stage. The producers come to it when they have filled that
//! stage, and the consumers when they have finished the stage before:
//!
//! ```text
//! producers   fill 0 | fill 1    | fill 2    |
//! consumers          | consume 0 | consume 1 | consume 2
//! ```

use compat::f16;
use simt::barrier::NamedBarrier;
use simt::{Global, Shared, thread, warp};

/// The warps of each side. The consumers are the block's first.
pub const WARPS: u32 = 4;
/// The threads of each side.
pub const SIDE: u32 = WARPS * warp::SIZE;
/// The columns of a stage: 16 bytes of activations from each producer.
pub const STAGE: u32 = 8 * SIDE;

/// The two sides come from different places in the code, which `sync_threads` doesn't allow.
const HANDOVER: NamedBarrier = NamedBarrier::new(1, 2 * SIDE);

/// A part of a row's columns, and the buffer that it passes through.
#[derive(Clone, Copy)]
pub struct Stage {
    /// 0 or 1.
    pub buffer: u32,
    pub first_column: u32,
    /// Fewer than [`STAGE`] only in the last.
    pub columns: u32,
}

impl Stage {
    /// Has the producers copy the stage's part of `token` to its buffer among `staged`.
    pub fn copy_activations(self, token: Global<f16>, staged: Shared<f16>) {
        let column = 8 * (thread::thread_idx_x() - SIDE);
        if column < self.columns {
            let values = token.load_vector::<8>(self.first_column + column);
            staged.store_vector(self.buffer * STAGE + column, values);
        }
    }
}

// ANCHOR: sides
/// For the producers: fills each stage of `k` columns, and hands it over.
pub fn produce(k: u32, fill: impl Fn(Stage)) {
    for stage in stages(k) {
        fill(stage);
        HANDOVER.sync();
    }
}

/// For the consumers: waits for each stage, and uses it.
pub fn consume(k: u32, mut multiply: impl FnMut(Stage)) {
    for stage in stages(k) {
        HANDOVER.sync();
        multiply(stage);
    }
}
// ANCHOR_END: sides

fn stages(k: u32) -> impl Iterator<Item = Stage> {
    (0..k.div_ceil(STAGE)).map(move |stage| Stage {
        buffer: stage % 2,
        first_column: stage * STAGE,
        columns: STAGE.min(k - stage * STAGE),
    })
}
