//! The blocks of a cluster, which the simulator runs as if they were one large block.
//!
//! Thread `t` of the block with rank `r` has the number `r · MOST_THREADS + t`, and all share one set of
//! clocks. So the check that finds a race within a block also finds one between two of a cluster.

use super::block::Block;
use super::fault::{Checked, mistake};
use super::memory::Pointer;
use super::{FaultKind, Site};
use crate::{Dim3, LaunchConfig};

/// The most threads of a block.
pub const MOST_THREADS: usize = 1024;

/// The latest use that one agent has made of the shared memory of another block.
pub struct Visit {
    rank: usize,
    agent: usize,
    epoch: u32,
    site: Site,
    /// The thread that started it.
    thread: usize,
}

/// The clusters of a launch.
pub fn count(config: &LaunchConfig) -> u64 {
    config.grid.count() / config.cluster.count()
}

/// The place in the grid of the block with this `rank` in cluster `number`.
pub fn block_place(config: &LaunchConfig, number: u64, rank: usize) -> Dim3 {
    let (grid, cluster) = (config.grid.0, config.cluster.0);
    let among_clusters = Dim3([0, 1, 2].map(|axis| grid[axis] / cluster[axis])).place(number);
    let within = config.cluster.place(rank as u64);
    Dim3([0, 1, 2].map(|axis| among_clusters.0[axis] * cluster[axis] + within.0[axis]))
}

impl Block<'_> {
    /// That of the current thread's block.
    pub fn rank(&self) -> usize {
        self.current / MOST_THREADS
    }

    /// Where the block with this `rank` has what the current one has at `pointer`.
    pub fn in_block(&self, rank: usize, pointer: Pointer, site: Site) -> Checked<Pointer> {
        let blocks = self.places.len();
        if rank >= blocks {
            let detail = format_args!("there is no block {rank} in a cluster of {blocks}");
            return mistake(FaultKind::OutOfBounds, site, detail);
        }
        Ok(self.shared.counterpart(pointer, self.rank(), rank))
    }

    /// Notes that `agent` uses the shared memory of the block with this `rank`, in `epoch`.
    pub fn note_visit(&mut self, rank: usize, agent: usize, epoch: u32, site: Site) {
        if rank != self.rank() {
            self.visits.retain(|visit| (visit.rank, visit.agent) != (rank, agent));
            self.visits.push(Visit { rank, agent, epoch, site, thread: self.current });
        }
    }

    /// Once all threads have ended: a block was still running during a visit only if one of its threads learnt of that.
    pub fn check_visited_blocks_were_running(&mut self) -> Checked {
        for &Visit { rank, agent, epoch, site, thread } in &self.visits {
            let mut its_clocks = self.clocks[rank * MOST_THREADS..].iter().take(MOST_THREADS);
            if !its_clocks.any(|clock| clock.known.has(agent, epoch)) {
                self.current = thread;
                let detail = format_args!(
                    "nothing keeps block {} from ending before this; end the kernel with cluster::sync()",
                    self.places[rank]
                );
                return mistake(FaultKind::EndedBlock, site, detail);
            }
        }
        Ok(())
    }
}
