//! The gated delta net, and Mamba's selective scan.

use std::array::from_fn;

use kernels::bad_index::BadIndex;
use kernels::recurrent::scan::{Inputs, LANE_VALUES, Shape, States, THREADS, scan};
use simt::{Global, LaunchConfig, warp};

use super::{input, operand, output};
use crate::device::{Region, report_bad_index};
use crate::error::ensure;
use crate::extent::check_extent;
use crate::ops::blocks_for;
use crate::ops::experts::Matrix;
use crate::ops::rowwise::arguments::divisor;
use crate::ops::rowwise::checks::check_apart;
use crate::ops::rowwise::cpu::Cpu;
use crate::reference::recurrent::{self as reference, Recurrence, Rule};
use crate::tensor::Strided;
use crate::{DType, Device, Result, Tensor};

/// The lanes of one warp hold a row of a state.
const MOST_COLUMNS: usize = warp::SIZE as usize * LANE_VALUES;

/// Both keep a state of `[rows, columns]` for each head of each sequence, where `columns` is at most 512. Both write `y` in the shape of
/// the values, and `new_states[snapshots, sequences, heads, rows · columns]`. The first snapshot is the state after the last token, the
/// second that after the token before, and so on for as long as there are tokens. If there are no slots, a single
/// snapshot may be the memory of the states themselves.
///
/// A slot that doesn't exist gives NaNs, and is an error of the next `synchronize` or read.
impl Device {
    /// The gated delta net. For each token, and each row `s` of a state with its `value`:
    ///
    /// 1. `s` is multiplied by `exp(decay)`;
    /// 2. `strength · (value − s · key) · key` is added to it;
    /// 3. the output is `s · query / √columns`.
    ///
    /// Head `h` has head `h % key heads` of the queries and the keys.
    pub fn delta_net(
        &self,
        recurrence: Recurrence<&Tensor>,
        y: &mut Tensor,
        new_states: &mut Tensor,
    ) -> Result<()> {
        Scan::new(self, Rule::DeltaNet, recurrence, y, new_states)?.submit(self)
    }

    /// Mamba's selective scan, in which the keys are `B`, the queries `C`, the decays `A` and the strengths `Δ` before its softplus:
    ///
    /// 1. `s` is multiplied by `exp(Δ · decay)`;
    /// 2. `Δ · value · key` is added to it;
    /// 3. the output is `s · query`.
    ///
    /// Neighbouring heads share a head of the queries and the keys.
    pub fn selective_scan(
        &self,
        recurrence: Recurrence<&Tensor>,
        y: &mut Tensor,
        new_states: &mut Tensor,
    ) -> Result<()> {
        Scan::new(self, Rule::SelectiveScan, recurrence, y, new_states)?.submit(self)
    }
}

/// Operands that fit together.
struct Scan {
    rule: Rule,
    given: Recurrence<Strided>,
    y: Strided,
    new_states: Strided,
    status: Region,
}

impl Scan {
    fn new(
        device: &Device,
        rule: Rule,
        given: Recurrence<&Tensor>,
        y: &Tensor,
        new_states: &Tensor,
    ) -> Result<Self> {
        let of_values @ [sequences, tokens, heads, rows] = given.values.layout().shape;
        let [key_sequences, _, key_heads, columns] = given.keys.layout().shape;
        ensure!(
            (1..=MOST_COLUMNS).contains(&columns),
            Shape,
            "a key must have 1 to {MOST_COLUMNS} values, not {columns}"
        );
        let are_shared = heads.is_multiple_of(key_heads) && sequences.is_multiple_of(key_sequences);
        ensure!(
            are_shared,
            Shape,
            "values of shape {of_values:?} can't share keys of shape {:?} evenly",
            given.keys.shape()
        );
        check_extent(sequences.saturating_mul(heads).saturating_mul(rows))?;

        let take = |tensor: &Tensor, shape, what| {
            let view = operand(device, tensor, shape, what)?;
            ensure!(view.has_packed_rows(), Shape, "{what} must have packed rows");
            Ok(view)
        };
        let (of_keys, most_decays) =
            ([key_sequences, tokens, key_heads, columns], [sequences, tokens, heads, columns]);
        let of_decays =
            from_fn(|d| if given.decays.layout().shape[d] == 1 { 1 } else { most_decays[d] });
        let slot_count =
            if given.slots.is_some() { given.states.layout().shape[0] } else { sequences };
        let slots = given
            .slots
            .map(|slots| Matrix::new(device, slots, DType::I32, &[sequences], "the slots"));
        let given = Recurrence {
            queries: take(given.queries, of_keys, "the queries")?,
            keys: take(given.keys, of_keys, "the keys")?,
            values: take(given.values, of_values, "the values")?,
            decays: take(given.decays, of_decays, "the decays")?,
            strengths: take(given.strengths, [sequences, tokens, heads, 1], "the strengths")?,
            states: take(given.states, [slot_count, heads, rows, columns], "the states")?,
            slots: slots.transpose()?.map(|slots| slots.view),
        };
        let y = take(y, of_values, "y")?;
        let mut new_states = take(
            new_states,
            [new_states.layout().shape[0], sequences, heads, rows * columns],
            "the new states",
        )?;

        let Recurrence { queries, keys, values, decays, strengths, states, slots } = &given;
        let inputs = || [queries, keys, values, decays, strengths].into_iter().chain(slots);
        let is_in_place = slots.is_none()
            && new_states.shape[0] == 1
            && new_states.region.address() == states.region.address()
            && new_states.is_packed()
            && states.is_packed();
        check_apart(&y, inputs().chain([states, &new_states]))?;
        check_apart(&new_states, inputs().chain(Some(states).filter(|_| !is_in_place)))?;
        new_states.shape[0] = new_states.shape[0].min(tokens);
        Ok(Self { rule, given, y, new_states, status: device.status()? })
    }

    fn submit(self, device: &Device) -> Result<()> {
        if self.y.is_empty() {
            Ok(())
        } else if device.is_reference() {
            device.submit_to_cpu(move |cpu| self.run_on_cpu(cpu))
        } else {
            self.launch(device)
        }
    }

    fn run_on_cpu(&self, cpu: &mut Cpu<'_>) -> Result<()> {
        let Recurrence { queries, keys, values, decays, strengths, states, slots } = &self.given;
        let slots = match slots {
            Some(slots) => cpu.read_indices(slots)?.values,
            None => (0..values.shape[0] as i64).collect(),
        };
        let in_range =
            |&slot: &i64| usize::try_from(slot).ok().filter(|&slot| slot < states.shape[0]);
        let bad = slots.iter().find(|slot| in_range(slot).is_none());
        report_bad_index(
            cpu.0,
            &self.status,
            bad.map(|&index| BadIndex {
                purpose: BadIndex::READ,
                index,
                rows: states.shape[0] as u32,
            }),
        );

        let [queries, keys, values, decays, strengths, states] =
            [queries, keys, values, decays, strengths, states].map(|view| cpu.read(view));
        let given = Recurrence {
            queries: &queries?,
            keys: &keys?,
            values: &values?,
            decays: &decays?,
            strengths: &strengths?,
            states: &states?,
            slots: None,
        };
        let slots = Vec::from_iter(slots.iter().map(in_range));
        let [outputs, after] = reference::scan(self.rule, given, &slots, self.new_states.shape[0])?;
        cpu.write(&self.y, &outputs)?;
        cpu.write(&self.new_states, &after)
    }

    fn launch(self, device: &Device) -> Result<()> {
        let Recurrence { queries, keys, decays, states, .. } = &self.given;
        let ([sequences, tokens, heads, rows], [key_sequences, _, key_heads, columns]) =
            (self.y.shape, keys.shape);
        let has_vectors = |view: &Strided| {
            let steps = (0..3).filter(|&d| view.shape[d] > 1).map(|d| view.strides[d]);
            view.shape[3] == 1
                || steps
                    .chain([view.region.address() as usize])
                    .all(|bytes| bytes.is_multiple_of(16))
        };
        let is_aligned = columns.is_multiple_of(4)
            && [queries, keys, decays, states, &self.new_states].into_iter().all(has_vectors);
        let is_delta_net = self.rule == Rule::DeltaNet;
        let kernel = match (is_delta_net, is_aligned) {
            (true, true) => scan::<true, 4>(),
            (true, false) => scan::<true, 1>(),
            (false, true) => scan::<false, 4>(),
            (false, false) => scan::<false, 1>(),
        };
        let (all_rows, lanes) =
            (sequences * heads * rows, columns.div_ceil(LANE_VALUES).next_power_of_two());
        let config =
            LaunchConfig::new(blocks_for(all_rows * lanes, THREADS)?, THREADS).overlapping();
        let shape = Shape {
            all_rows: all_rows as u32,
            tokens: tokens as u32,
            heads: divisor(heads),
            rows: divisor(rows),
            columns: columns as u32,
            lane_bits: lanes.ilog2(),
            key_heads: divisor(if is_delta_net { key_heads } else { heads / key_heads }),
            key_sharers: divisor(sequences / key_sequences),
            scale: if is_delta_net { (columns as f32).sqrt().recip() } else { 1.0 },
        };
        device.submit(move |queue| {
            let Recurrence { queries, keys, values, decays, strengths, states, slots } =
                &self.given;
            let [queries, keys, values, decays, strengths] =
                [queries, keys, values, decays, strengths].map(input);
            let states = States {
                before: input(states),
                slots: slots.as_ref().map_or_else(Global::default, |slots| slots.region.global()),
                slot_count: states.shape[0] as u32,
                status: self.status.global_mut(),
                after: output(&self.new_states),
                snapshots: self.new_states.shape[0] as u32,
            };
            let arguments = (
                Inputs { queries, keys, values, decays, strengths },
                states,
                output(&self.y),
                shape,
            );
            // SAFETY: the shapes fit together, the instance suits the alignment, and the kernel checks each slot.
            unsafe { queue.launch(kernel, config, arguments) }
        })
    }
}
