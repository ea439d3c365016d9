//! The gated delta net, and Mamba's selective scan.

use std::array::from_fn;

use kernels::bad_index::BadIndex;
use kernels::recurrent::scan::LANE_VALUES;
use simt::warp;

use super::operand;
use crate::device::{Region, report_bad_index};
use crate::error::ensure;
use crate::extent::check_extent;
use crate::ops::experts::Matrix;
use crate::ops::rowwise::checks::check_apart;
use crate::ops::rowwise::cpu::Cpu;
use crate::reference::recurrent::{self as reference, Recurrence, Rule};
use crate::tensor::Strided;
use crate::{DType, Device, Result, Tensor};

/// The lanes of one warp hold a row of a state.
const MOST_COLUMNS: usize = warp::SIZE as usize * LANE_VALUES;

/// Both keep a state of `[rows, columns]` for each head of each sequence, where `columns` is at most 512. Both write `y` in the shape of
/// the values, and `new_states[snapshots, sequences, heads, rows · columns]`. The first snapshot is the state after the last token, the
/// second that after the token before, and so on for as long as there are tokens. A single snapshot may be the memory of the
/// states themselves if there are no slots, or that of any one slot if there is one sequence.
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
        self.paced_delta_net(recurrence, None, y, new_states)
    }

    /// [`delta_net`](Self::delta_net), whose decays are first multiplied by the softplus of any `paces`. The strengths then go through
    /// a sigmoid too.
    pub(crate) fn paced_delta_net(
        &self,
        recurrence: Recurrence<&Tensor>,
        paces: Option<&Tensor>,
        y: &mut Tensor,
        new_states: &mut Tensor,
    ) -> Result<()> {
        Scan::new(self, Rule::DeltaNet, recurrence, paces, y, new_states)?.submit(self)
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
        Scan::new(self, Rule::SelectiveScan, recurrence, None, y, new_states)?.submit(self)
    }
}

/// Operands that fit together.
pub struct Scan {
    pub rule: Rule,
    pub given: Recurrence<Strided>,
    pub paces: Option<Strided>,
    pub y: Strided,
    pub new_states: Strided,
    pub status: Region,
}

impl Scan {
    fn new(
        device: &Device,
        rule: Rule,
        given: Recurrence<&Tensor>,
        paces: Option<&Tensor>,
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
        let new_states = take(
            new_states,
            [new_states.layout().shape[0], sequences, heads, rows * columns],
            "the new states",
        )?;

        let paces = paces
            .map(|paces| take(paces, [sequences, tokens, heads, 1], "the paces"))
            .transpose()?;
        let mut scan = Self { rule, given, paces, y, new_states, status: device.status()? };
        let states = &scan.given.states;
        check_apart(&scan.y, scan.inputs().chain([states, &scan.new_states]))?;
        check_apart(
            &scan.new_states,
            scan.inputs().chain(Some(states).filter(|_| !scan.is_in_place())),
        )?;
        scan.new_states.shape[0] = scan.new_states.shape[0].min(tokens);
        Ok(scan)
    }

    /// All but the states.
    pub fn inputs(&self) -> impl Iterator<Item = &Strided> {
        let Recurrence { queries, keys, values, decays, strengths, slots, .. } = &self.given;
        [queries, keys, values, decays, strengths].into_iter().chain(slots).chain(&self.paces)
    }

    /// Whether each row of the new states lies where only its own thread reads. With slots, one sequence could read what another writes.
    fn is_in_place(&self) -> bool {
        let (before, after) = (&self.given.states, &self.new_states);
        let Some(bytes_before) = after.region.address().checked_sub(before.region.address()) else {
            return false;
        };
        let is_in_a_slot = match self.given.slots {
            None => bytes_before == 0,
            Some(_) => {
                after.shape[1] == 1 && bytes_before.is_multiple_of(after.region.len() as u64)
            }
        };
        is_in_a_slot && after.shape[0] == 1 && before.is_packed() && after.is_packed()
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
        let paces = cpu.read_optional(&self.paces)?;
        let [outputs, after] =
            reference::scan(self.rule, given, paces.as_ref(), &slots, self.new_states.shape[0])?;
        cpu.write(&self.y, &outputs)?;
        cpu.write(&self.new_states, &after)
    }
}
