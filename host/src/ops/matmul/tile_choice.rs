//! Which tiles a matmul on tensor cores is cut into, and whether the last of them are split along K.
//!
//! Large tiles multiply fastest, but may be too few to fill the card. Splitting them fills it, but their
//! sums then have to go through memory. An estimate of the time decides.

use kernels::divisor::Divisor;
use kernels::formats::fragments::CHUNK;
use kernels::formats::layout::GROUP_ROWS;
use kernels::matmul::FRAGMENT_TOKENS;
use kernels::matmul::prologue::packed::{CACHED_BYTES, chunk_bytes};
use kernels::matmul::schedule::stream_k::StreamK;

use crate::Result;
use crate::ops::blocks_for;

/// Decoding a tile's weights takes about as long as multiplying them with this many fragments.
const DECODING: u32 = 12;

/// Of the `sizes` that a kernel's tiles can have, in fragments of tokens, the one that takes the least time.
pub fn fragments(tokens: u32, sizes: &[u32]) -> u32 {
    let time = |&fragments: &u32| {
        u64::from(tokens.div_ceil(fragments * FRAGMENT_TOKENS)) * u64::from(fragments + DECODING)
    };
    sizes.iter().copied().min_by_key(time).expect("a kernel has a size")
}

/// What one block of a kernel on tensor cores multiplies at a time.
#[derive(Clone, Copy)]
pub struct Tile {
    pub row_groups: u32,
    pub fragments: u32,
    /// The values along K in a step.
    pub step: u32,
    /// The bytes of a step of one row group.
    pub step_bytes: u32,
    /// In the same launch, the kernel takes smaller tiles whose row groups are a multiple of this.
    pub least_groups: u32,
}

/// How a matmul is shared out, and the blocks along x and y that do it.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub schedule: StreamK,
    pub grid: (u32, u32),
    step: u32,
}

/// The fastest tiling of any of these `tiles`, split or not, for a card that runs `at_once` blocks.
pub fn fastest(shape: [u32; 3], tiles: &[Tile], at_once: u32) -> Result<Tiling> {
    let mut tilings = Vec::new();
    for &tile in tiles {
        let whole = Tiling::whole_tiles(shape, tile, at_once)?;
        let tapered = whole.tapered(shape[1], tile.least_groups);
        tilings.extend([Some(whole), tapered, whole.split(at_once)].into_iter().flatten());
    }
    let fastest = tilings.into_iter().min_by(|a, b| a.nanoseconds().total_cmp(&b.nanoseconds()));
    Ok(fastest.expect("a kernel has a tile"))
}

/// How many of a cohort's `token_tiles` go in a band: the number with which the least comes from memory.
///
/// A tile of tokens, of all cohorts together, has `token_bytes`. A round is as many tiles as a cohort has `blocks`.
fn band(
    [token_tiles, row_tiles]: [u32; 2],
    [token_bytes, weight_bytes]: [f64; 2],
    blocks: u32,
) -> u32 {
    let traffic = |&band: &u32| {
        let band_bytes = f64::from(band) * token_bytes;
        let rounds = f64::from(band) * f64::from(row_tiles) / f64::from(blocks);
        let reads = if band_bytes <= CACHED_BYTES as f64 {
            1.0
        } else {
            rounds.clamp(1.0, f64::from(row_tiles))
        };
        f64::from(token_tiles / band) * (weight_bytes + reads * band_bytes)
    };
    let small = (1..=token_tiles.min(blocks)).filter(|&band| token_tiles.is_multiple_of(band));
    let bands = [token_tiles].into_iter().chain(small);
    bands.min_by(|a, b| traffic(a).total_cmp(&traffic(b))).expect("one band is a choice")
}

impl Tiling {
    fn whole_tiles([m, n, k]: [u32; 3], tile: Tile, at_once: u32) -> Result<Self> {
        let Tile { row_groups, fragments, step, .. } = tile;
        let (token_tiles, steps) = (m.div_ceil(fragments * FRAGMENT_TOKENS), k.div_ceil(step));
        let divides =
            |&cohorts: &u32| token_tiles.is_multiple_of(cohorts) && at_once.is_multiple_of(cohorts);
        let cohorts = [4, 3, 2].into_iter().find(divides).unwrap_or(1);
        let (token_tiles, row_tiles) = (token_tiles / cohorts, n.div_ceil(row_groups * GROUP_ROWS));
        let whole_tiles = blocks_for(row_tiles as usize * token_tiles as usize, 1)?;
        let token_bytes = f64::from(cohorts * chunk_bytes(fragments)) * f64::from(k / CHUNK);
        let weight_bytes =
            f64::from(n.div_ceil(GROUP_ROWS)) * f64::from(steps) * f64::from(tile.step_bytes);
        let band = band([token_tiles, row_tiles], [token_bytes, weight_bytes], at_once / cohorts);
        let schedule = StreamK {
            row_groups,
            full_row_tiles: row_tiles,
            tapered_groups: row_groups,
            fragments,
            token_tiles: Divisor::new(band),
            row_tiles: Divisor::new(row_tiles),
            steps: Divisor::new(steps),
            whole_tiles,
            split_tiles: 0,
            stripe: 1,
            cohorts,
            cohort: 0,
        };
        Ok(Self { schedule, grid: (whole_tiles.min(at_once / cohorts), cohorts), step })
    }

    /// The same with fewer row groups in each tile of the last round, if these `rows` then take no more rounds.
    fn tapered(self, rows: u32, least_groups: u32) -> Option<Self> {
        let StreamK { row_groups, token_tiles, row_tiles, whole_tiles, .. } = self.schedule;
        // With several bands the rounds are so many that the last counts for little.
        if row_tiles.get() * token_tiles.get() < whole_tiles {
            return None;
        }
        let (blocks, token_tiles) = (self.grid.0, token_tiles.get());
        let full_rounds = whole_tiles.div_ceil(blocks) - 1;
        let row_tiles_in = |rounds: u32| rounds * blocks / token_tiles;
        let full_row_tiles = row_tiles_in(full_rounds);
        let groups_left = rows.div_ceil(GROUP_ROWS) - full_row_tiles * row_groups;
        let room = row_tiles_in(full_rounds + 1) - full_row_tiles;
        let tapered_groups = groups_left.div_ceil(room).next_multiple_of(least_groups);
        let row_tiles = Divisor::new(full_row_tiles + groups_left.div_ceil(tapered_groups));
        let whole_tiles = row_tiles.get() * token_tiles;
        let schedule =
            StreamK { full_row_tiles, row_tiles, tapered_groups, whole_tiles, ..self.schedule };
        (full_rounds > 0 && tapered_groups < row_groups).then_some(Self { schedule, ..self })
    }

    /// The same with the last round of tiles cut into stripes, if that round isn't full.
    fn split(self, at_once: u32) -> Option<Self> {
        /// The least that is worth a block of its own, in values along K.
        const SHORTEST_STRIPE: u32 = 256;
        let StreamK { whole_tiles, fragments, cohorts, .. } = self.schedule;
        let steps = self.schedule.steps.get();
        // The kernels count the steps of all stripes in 31 bits.
        at_once.checked_mul(2 * steps)?;
        let at_once = at_once / cohorts;
        let split_tiles = whole_tiles % at_once;
        let stripe = (split_tiles * steps).div_ceil(at_once).max(SHORTEST_STRIPE / self.step);
        let whole_tiles = whole_tiles - split_tiles;
        let schedule = StreamK { whole_tiles, split_tiles, stripe, ..self.schedule };
        let grid = (whole_tiles.min(at_once).max(schedule.stripes()), cohorts);
        // With so few tokens the limit is memory, which four fifths of the blocks can keep busy.
        let is_full_enough = fragments <= 2 && 5 * split_tiles >= 4 * at_once;
        let may_pay = split_tiles > 0 && stripe < steps && !is_full_enough;
        may_pay.then_some(Self { schedule, grid, ..self })
    }

    /// About how long it takes an H100, by a fit to measurements of `gemm-wgmma`.
    fn nanoseconds(&self) -> f64 {
        /// For one value along K, one row group and one fragment.
        const MULTIPLYING: f64 = 0.020;
        /// A block with fewer warps hides its latencies less well, as if it had this many more row groups.
        const WAITING: u32 = 2;
        const REDUCTION: f64 = 1000.0;
        /// To write and read back one f32.
        const PARTIAL_SUM: f64 = 0.0024;
        let StreamK { row_groups, fragments, steps, whole_tiles, split_tiles, stripe, .. } =
            self.schedule;
        let step_of = |groups: u32| {
            MULTIPLYING * f64::from(self.step * (groups + WAITING) * (fragments + DECODING))
        };
        let (per_step, rounds) =
            (step_of(row_groups), f64::from(whole_tiles.div_ceil(self.grid.0)));
        let saved_by_tapering = per_step - step_of(self.schedule.tapered_groups);
        let whole = (per_step * rounds - saved_by_tapering) * f64::from(steps.get());
        if split_tiles == 0 {
            return whole;
        }
        let reduction = REDUCTION + PARTIAL_SUM * self.schedule.partial_sums() as f64;
        whole + per_step * f64::from(stripe) + reduction
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use kernels::matmul::schedule::Schedule;

    use super::*;

    /// The row groups, whole tiles and split tiles of `gemm-wgmma` on an H100, with 4-bit weights.
    fn tiles(shape: [u32; 3]) -> [u32; 3] {
        let StreamK { row_groups, whole_tiles, split_tiles, cohorts, .. } = schedule(shape);
        [row_groups, whole_tiles * cohorts, split_tiles * cohorts]
    }

    fn schedule([m, n, k]: [u32; 3]) -> StreamK {
        let fragments = fragments(m, &[4, 8, 12, 16]);
        let tiles = [16, 12, 8].map(|row_groups| Tile {
            row_groups,
            fragments,
            step: 256,
            step_bytes: 2304,
            least_groups: 4,
        });
        fastest([m, n, k], &tiles, 132).unwrap().schedule
    }

    #[test]
    fn the_estimate_picks_what_measures_fastest() {
        assert_eq!(tiles([64, 4096, 4096]), [8, 0, 32]);
        assert_eq!(tiles([64, 14336, 4096]), [8, 112, 0]);
        assert_eq!(tiles([512, 4096, 4096]), [8, 128, 0]);
        assert_eq!(tiles([512, 14336, 4096]), [16, 256, 0]);
        assert_eq!(tiles([512, 28672, 8192]), [16, 500, 0]);
    }

    /// If this changes, `whole_and_split_tiles` in the suite needs other shapes.
    #[test]
    fn the_suite_splits_tiles_of_every_size() {
        assert_eq!(tiles([17, 3344, 1088]), [8, 0, 27]);
        assert_eq!(tiles([2, 25_392, 1600]), [12, 132, 1]);
        assert_eq!(tiles([2, 34_320, 1600]), [16, 132, 3]);
    }

    /// The last two are shapes of `tapered_tiles` in the suite.
    #[test]
    fn the_last_round_tapers() {
        for (shape, expected) in [
            ([512, 14336, 4096], [33, 12]),
            ([17, 50_000, 64], [132, 8]),
            ([500, 14_320, 512], [33, 12]),
        ] {
            let StreamK { full_row_tiles, tapered_groups, .. } = schedule(shape);
            assert_eq!([full_row_tiles, tapered_groups], expected, "{shape:?}");
        }
    }

    /// The last two are shapes of `tokens_in_bands` in the suite.
    #[test]
    fn tokens_that_outgrow_the_cache_go_in_bands_and_each_tile_comes_once() {
        for (shape, bands) in [
            ([2048, 14336, 4096], 1),
            ([4096, 14336, 4096], 2),
            ([4096, 28672, 8192], 4),
            ([4000, 1400, 2304], 2),
            ([33_000, 600, 256], 2),
        ] {
            let schedule = schedule(shape);
            let StreamK { cohorts, token_tiles, row_tiles, fragments, .. } = schedule;
            let tiles = schedule.whole_tiles + schedule.split_tiles;
            assert_eq!(tiles, bands * token_tiles.get() * row_tiles.get(), "{shape:?}");

            let corners = BTreeSet::from_iter((0..cohorts * tiles).map(|index| {
                let (schedule, tile) = (schedule.of_cohort(index / tiles), index % tiles);
                [schedule.token_tile(tile), schedule.first_group(tile)]
            }));
            let last_token_tile = (shape[0] - 1) / (fragments * FRAGMENT_TOKENS);
            assert_eq!(corners.len() as u32, (last_token_tile + 1) * row_tiles.get(), "{shape:?}");
            assert_eq!(corners.last().unwrap()[0], last_token_tile, "{shape:?}");
        }
    }

    #[test]
    fn tiles_have_each_row_group_once() {
        for (tokens, rows) in
            [17, 512, 2000].into_iter().flat_map(|m| (1..400).map(move |i| (m, 163 * i)))
        {
            let schedule = schedule([tokens, rows, 512]);
            let tiles = (0..schedule.whole_tiles + schedule.split_tiles)
                .step_by(schedule.token_tiles.get() as usize);
            let end = tiles.fold(0, |first, tile| {
                assert!(schedule.first_group(tile) == first && first * GROUP_ROWS < rows);
                first + schedule.row_groups_of(tile)
            });
            assert!(end * GROUP_ROWS >= rows, "{tokens} tokens and {rows} rows");
        }
    }
}
