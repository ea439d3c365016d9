//! Putting the lanes' accesses together into the requests of their warps.
//!
//! Simulated lanes run one after another, not in step. So the n-th time that each lane reaches an
//! instruction, since its warp last met, counts as one request.

use std::ops::Range;
use std::{mem, ptr};

use super::cost::{self, LINE_BYTES, Lanes};
use super::{Call, Counts, Example, Operation, Tally, TracedRequest, WarpAccess, arithmetic};
use crate::sim::Site;
use crate::sim::cluster::MOST_THREADS;
use crate::warp;

const LANES: usize = warp::SIZE as usize;

/// What lanes must have in common to make one request.
#[derive(Clone, Copy)]
pub struct Instruction {
    pub site: Site,
    pub operation: Operation,
    /// The bytes of a lane's access, or 0.
    pub width: usize,
    /// `ldmatrix` always takes eight lanes at a time.
    pub is_ldmatrix: bool,
}

impl Instruction {
    pub fn new(site: Site, operation: Operation, width: usize) -> Self {
        Self { site, operation, width, is_ldmatrix: false }
    }

    fn is(&self, other: &Self) -> bool {
        ptr::eq(self.site, other.site)
            && (self.operation, self.width) == (other.operation, other.width)
    }

    fn cost(&self, lanes: &Lanes) -> Counts {
        let width = self.width as u64;
        match self.operation {
            Operation::GlobalLoad | Operation::GlobalStore | Operation::GlobalAtomic => {
                cost::global(lanes, width)
            }
            Operation::SharedLoad => cost::shared(lanes, width, !self.is_ldmatrix),
            Operation::SharedStore => cost::shared(lanes, width, false),
            Operation::SharedAtomic => cost::shared_atomic(lanes),
            Operation::BulkCopy | Operation::Barrier | Operation::Shuffle => cost::bare(lanes),
        }
    }
}

/// The requests that one warp is making with one instruction.
struct Open {
    instruction: Instruction,
    /// How many of them each lane has joined.
    joined: [usize; LANES],
    requests: Vec<Lanes>,
}

/// The counts of one running block.
pub struct Recorder {
    /// The number in the grid of each block of the cluster.
    blocks: Vec<u64>,
    warps: Vec<Vec<Open>>,
    traces: fn(u64, Operation) -> bool,
    tally: Tally,
}

impl Recorder {
    pub fn new(blocks: Vec<u64>, threads: usize, traces: fn(u64, Operation) -> bool) -> Self {
        arithmetic::take();
        let warps = (0..threads.div_ceil(LANES)).map(|_| Vec::new()).collect();
        Self { blocks, warps, traces, tally: Tally::default() }
    }

    /// Notes that `thread` runs `instruction` once.
    pub fn record(&mut self, thread: usize, instruction: Instruction, address: u64) {
        let (warp, lane) = (&mut self.warps[thread / LANES], thread % LANES);
        let known = warp.iter().position(|open| open.instruction.is(&instruction));
        let index = known.unwrap_or_else(|| {
            warp.push(Open { instruction, joined: [0; LANES], requests: Vec::new() });
            warp.len() - 1
        });
        let Open { joined, requests, .. } = &mut warp[index];
        if joined[lane] == requests.len() {
            requests.push([None; LANES]);
        }
        requests[joined[lane]][lane] = Some(address);
        joined[lane] += 1;
    }

    pub fn record_call(&mut self, call: Call) {
        *self.tally.calls.entry(call).or_default() += 1;
    }

    /// Notes one of the runs of bytes that a bulk copy reads.
    pub fn record_run(&mut self, site: Site, addresses: Range<u64>) {
        let sectors = cost::sectors_of(&addresses);
        let counts = &mut self.tally.line(site, Operation::BulkCopy).counts;
        counts.sectors += sectors.end - sectors.start;
        counts.sectors_needed += (addresses.end - addresses.start).div_ceil(Counts::SECTOR_BYTES);
        self.tally.sectors.extend(sectors);
    }

    /// Notes that these `threads`, which are whole warps, have met: no lane will join a request so far.
    pub fn close(&mut self, threads: Range<usize>) {
        for warp in threads.start / LANES..threads.end.div_ceil(LANES) {
            for Open { instruction, requests, .. } in mem::take(&mut self.warps[warp]) {
                requests.iter().for_each(|lanes| self.add(warp as u32, instruction, lanes));
            }
        }
    }

    fn add(&mut self, warp: u32, instruction: Instruction, lanes: &Lanes) {
        const MOST_WARPS: u32 = (MOST_THREADS / LANES) as u32;
        let (block, warp) = (self.blocks[(warp / MOST_WARPS) as usize], warp % MOST_WARPS);
        let Instruction { site, operation, width, .. } = instruction;
        if width > 0 && Operation::GLOBAL.contains(&operation) {
            self.tally.sectors.extend(cost::pieces(lanes, Counts::SECTOR_BYTES));
        }
        let (counts, line) = (instruction.cost(lanes), self.tally.line(site, operation));
        line.counts.add(counts);
        let waste = counts.waste();
        if width > 0 && line.example.as_ref().is_none_or(|example| example.waste < waste) {
            let first = lanes.iter().flatten().min().map_or(0, |lowest| lowest & !(LINE_BYTES - 1));
            let offsets = lanes.map(|address| Some(address? - first));
            let access = WarpAccess { width: width as u32, offsets };
            line.example = Some(Example { waste, block, access });
        }
        if width > 0 && (self.traces)(block, operation) {
            self.tally.trace.push(TracedRequest {
                block,
                warp,
                location: site,
                operation,
                width: width as u32,
                addresses: *lanes,
                counts,
            });
        }
    }

    pub fn finish(mut self) -> Tally {
        self.close(0..self.warps.len() * LANES);
        Tally { arithmetic: arithmetic::take(), ..self.tally }
    }
}
