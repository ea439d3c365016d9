//! The launches of a scan: token by token, or in chunks on tensor cores.

use kernels::recurrent::Floats;
use kernels::recurrent::chunks::coefficients::{FLOATS, chunk_coefficients};
use kernels::recurrent::chunks::{self, BLOCK_ROWS, CHUNK, delta_chunks};
use kernels::recurrent::operands::{Inputs, Shape, States};
use kernels::recurrent::scan::{self, LANE_VALUES, scan};
use simt::{Global, LaunchConfig, Tier, warp};

use super::scan::Scan;
use super::{input, output};
use crate::device::Plan;
use crate::ops::blocks_for;
use crate::ops::rowwise::arguments::divisor;
use crate::reference::recurrent::{Recurrence, Rule};
use crate::tensor::Strided;
use crate::{Device, Result};

impl Scan {
    pub(super) fn launch(&self, device: &Device) -> Result<()> {
        let mut plan = Plan::new(device);
        let operands = self.inputs().chain([&self.given.states, &self.y, &self.new_states]);
        operands
            .map(|operand| &operand.region)
            .chain([&self.status])
            .for_each(|region| plan.keep(region));
        if self.chunks_pay(plan.tier()) {
            self.plan_chunks(&mut plan)
        } else {
            self.plan_tokens(&mut plan)
        }?;
        plan.submit()
    }

    /// Whether they can do this scan, and are faster.
    fn chunks_pay(&self, tier: Tier) -> bool {
        let [_, tokens, _, rows] = self.y.shape;
        let is_plain = self.given.decays.shape[3] == 1 && self.new_states.shape[0] == 1;
        let fits = self.columns() <= chunks::MOST_COLUMNS as usize
            && rows.div_ceil(BLOCK_ROWS as usize) <= LaunchConfig::MAX_GRID.0[1] as usize;
        self.rule == Rule::DeltaNet
            && tier >= Tier::Sm80
            && is_plain
            && fits
            && self.has_vectors()
            && tokens >= CHUNK as usize
    }

    fn plan_chunks(&self, plan: &mut Plan<'_>) -> Result<()> {
        let [sequences, tokens, heads, rows] = self.y.shape;
        let all_chunks = blocks_for(sequences * heads * tokens.div_ceil(CHUNK as usize), 1)?;
        let coefficients =
            plan.scratch(all_chunks as usize * FLOATS as usize * size_of::<f32>())?;
        let grid = (blocks_for(sequences * heads, 1)?, blocks_for(rows, BLOCK_ROWS)?);
        let (inputs, states, shape) = self.arguments();
        // SAFETY: the shapes fit together and suit these kernels, the scratch memory has every chunk, and each slot is checked.
        unsafe {
            let config = LaunchConfig::new(all_chunks, warp::SIZE).overlapping();
            plan.launch(chunk_coefficients(), config, (inputs, coefficients.global_mut(), shape));
            let config = LaunchConfig::new(grid, chunks::THREADS).overlapping();
            plan.launch(
                delta_chunks(),
                config,
                (inputs, states, coefficients.global(), output(&self.y), shape),
            );
        }
        Ok(())
    }

    fn plan_tokens(&self, plan: &mut Plan<'_>) -> Result<()> {
        let kernel = match (self.rule, self.has_vectors()) {
            (Rule::DeltaNet, true) => scan::<true, 4>(),
            (Rule::DeltaNet, false) => scan::<true, 1>(),
            (Rule::SelectiveScan, true) => scan::<false, 4>(),
            (Rule::SelectiveScan, false) => scan::<false, 1>(),
        };
        let (inputs, states, shape) = self.arguments();
        let blocks = blocks_for((shape.all_rows as usize) << shape.lane_bits, scan::THREADS)?;
        let config = LaunchConfig::new(blocks, scan::THREADS).overlapping();
        // SAFETY: the shapes fit together, the instance suits the alignment, and the kernel checks each slot.
        unsafe { plan.launch(kernel, config, (inputs, states, output(&self.y), shape)) };
        Ok(())
    }

    fn columns(&self) -> usize {
        self.given.keys.shape[3]
    }

    /// Whether all rows that are as long as the state's are whole, aligned vectors of four.
    fn has_vectors(&self) -> bool {
        let Recurrence { queries, keys, decays, states, .. } = &self.given;
        let is_aligned = |view: &Strided| {
            let steps = (0..3).filter(|&d| view.shape[d] > 1).map(|d| view.strides[d]);
            view.shape[3] == 1
                || steps
                    .chain([view.region.address() as usize])
                    .all(|bytes| bytes.is_multiple_of(16))
        };
        self.columns().is_multiple_of(4)
            && [queries, keys, decays, states, &self.new_states].into_iter().all(is_aligned)
    }

    fn arguments(&self) -> (Inputs, States, Shape) {
        let Recurrence { queries, keys, values, decays, strengths, states, slots } = &self.given;
        let ([sequences, tokens, heads, rows], [key_sequences, _, key_heads, columns]) =
            (self.y.shape, keys.shape);
        let is_delta_net = self.rule == Rule::DeltaNet;
        let shape = Shape {
            all_rows: (sequences * heads * rows) as u32,
            tokens: tokens as u32,
            heads: divisor(heads),
            rows: divisor(rows),
            columns: columns as u32,
            lane_bits: columns.div_ceil(LANE_VALUES).next_power_of_two().ilog2(),
            key_heads: divisor(if is_delta_net { key_heads } else { heads / key_heads }),
            key_sharers: divisor(sequences / key_sequences),
            scale: if is_delta_net { (columns as f32).sqrt().recip() } else { 1.0 },
        };
        let states = States {
            before: input(states),
            slots: slots.as_ref().map_or_else(Global::default, |slots| slots.region.global()),
            slot_count: states.shape[0] as u32,
            status: self.status.global_mut(),
            after: output(&self.new_states),
            snapshots: self.new_states.shape[0] as u32,
        };
        let [queries, keys, values, decays, strengths] =
            [queries, keys, values, decays, strengths].map(input);
        let paces =
            self.paces.as_ref().map_or(Floats { start: Global::default(), strides: [0; 4] }, input);
        (Inputs { queries, keys, values, decays, strengths, paces }, states, shape)
    }
}
