//! What one request of a warp costs.

use std::ops::Range;

use super::Counts;
use crate::warp;

pub const LINE_BYTES: u64 = 128;
const BANKS: u64 = 32;
const BANK_BYTES: u64 = 4;

/// The address of each lane that takes part.
pub type Lanes = [Option<u64>; warp::SIZE as usize];

/// A request without addresses.
pub fn bare(lanes: &Lanes) -> Counts {
    let idle_lanes = lanes.iter().filter(|lane| lane.is_none()).count() as u64;
    Counts { requests: 1, idle_lanes, ..Counts::default() }
}

/// The different pieces of `size` bytes that the lanes' addresses lie in, by number.
pub fn pieces(lanes: &[Option<u64>], size: u64) -> Vec<u64> {
    let mut pieces: Vec<_> = lanes.iter().flatten().map(|address| address / size).collect();
    pieces.sort_unstable();
    pieces.dedup();
    pieces
}

/// An access is aligned to its `width`, so it never lies across two sectors.
pub fn global(lanes: &Lanes, width: u64) -> Counts {
    let count = |size| pieces(lanes, size).len() as u64;
    Counts {
        sectors: count(Counts::SECTOR_BYTES),
        sectors_needed: (count(width) * width).div_ceil(Counts::SECTOR_BYTES),
        wavefronts: count(LINE_BYTES),
        ..bare(lanes)
    }
}

/// The sectors of a run of bytes, by number.
pub fn sectors_of(addresses: &Range<u64>) -> Range<u64> {
    addresses.start / Counts::SECTOR_BYTES..addresses.end.div_ceil(Counts::SECTOR_BYTES)
}

/// Shared memory serves 128 bytes at a time, so a wide access is split into phases of 16 or 8 lanes,
/// and only lanes of one phase can conflict. A load that `may_pair` has half as many phases, if all
/// lanes 1 apart want the same address, or all lanes 2 apart do.
pub fn shared(lanes: &Lanes, width: u64, may_pair: bool) -> Counts {
    let agree = |distance: usize| {
        (0..lanes.len()).all(|i| lanes[i].zip(lanes[i ^ distance]).is_none_or(|(a, b)| a == b))
    };
    let sharers = if may_pair && (agree(1) || agree(2)) { 2 } else { 1 };
    let slot = width.max(BANK_BYTES);
    let slots = BANKS * BANK_BYTES / slot;
    let mut counts = bare(lanes);
    for phase in lanes.chunks(slots as usize * sharers) {
        let mut queues = [0_u64; BANKS as usize];
        pieces(phase, slot).iter().for_each(|piece| queues[(piece % slots) as usize] += 1);
        let longest = queues.into_iter().fold(0, u64::max);
        counts.wavefronts += longest;
        counts.bank_conflicts += longest.saturating_sub(1);
    }
    counts
}

/// Lanes that update one word take turns, as do those that update different words of one bank.
pub fn shared_atomic(lanes: &Lanes) -> Counts {
    let mut queues = [0_u64; BANKS as usize];
    lanes.iter().flatten().for_each(|address| queues[(address / BANK_BYTES % BANKS) as usize] += 1);
    let longest = queues.into_iter().fold(0, u64::max);
    Counts { wavefronts: longest, bank_conflicts: longest.saturating_sub(1), ..bare(lanes) }
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use super::*;

    fn at(address: impl Fn(u64) -> u64) -> Lanes {
        from_fn(|lane| Some(address(lane as u64)))
    }

    #[test]
    fn sectors_follow_the_stride() {
        let cost = |lanes, width| {
            let Counts { sectors, sectors_needed, wavefronts, .. } = global(&lanes, width);
            [sectors, sectors_needed, wavefronts]
        };
        assert_eq!(cost(at(|lane| 4 * lane), 4), [4, 4, 1]);
        assert_eq!(cost(at(|lane| 4 * lane + 4), 4), [5, 4, 2]);
        assert_eq!(cost(at(|lane| 512 * lane), 4), [32, 4, 32]);
        assert_eq!(cost(at(|lane| 64 * lane), 16), [32, 16, 16]);
        assert_eq!(cost(at(|_| 6), 2), [1, 1, 1]);
    }

    #[test]
    fn only_different_words_of_one_bank_and_one_phase_conflict() {
        let cost = |lanes, width, may_pair| {
            let counts = shared(&lanes, width, may_pair);
            [counts.wavefronts, counts.bank_conflicts]
        };
        assert_eq!(cost(at(|lane| 128 * lane), 4, true), [32, 31]);
        assert_eq!(cost(at(|lane| 132 * lane), 4, true), [1, 0]);
        assert_eq!(cost(at(|lane| 2 * lane), 2, true), [1, 0]);
        assert_eq!(cost(at(|lane| 16 * lane), 16, true), [4, 0]);
        assert_eq!(cost(at(|lane| 64 * lane), 16, true), [16, 12]);
        assert_eq!(cost(at(|lane| 16 * (lane / 2)), 16, true), [2, 0]);
        assert_eq!(cost(at(|lane| 16 * (lane / 2)), 16, false), [4, 0]);
    }

    #[test]
    fn atomics_on_one_word_take_turns() {
        assert_eq!(shared_atomic(&at(|lane| 4 * lane)).wavefronts, 1);
        assert_eq!(shared_atomic(&at(|lane| 4 * (lane / 8))).bank_conflicts, 7);
    }

    #[test]
    fn idle_lanes_cost_nothing() {
        let lanes = from_fn(|lane| (lane < 8).then_some(16 * lane as u64));
        assert_eq!((global(&lanes, 16).sectors, global(&lanes, 16).idle_lanes), (4, 24));
        assert_eq!(shared(&lanes, 16, false).wavefronts, 1);
    }
}
