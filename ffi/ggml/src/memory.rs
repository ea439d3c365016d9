//! A device's buffers, found by address, and the weights that lie repacked in them.
//!
//! Only a matmul or a lookup can read a repacked weight. Whatever else touches one first puts ggml's
//! bytes back.

use std::collections::BTreeMap;
use std::ops::Range;

use qgemm::op_graph::Op;
use qgemm::{DType, Device, Error, Result, Tensor, Weight};

use crate::step::{Origin, Step, View, weight_of};

/// Of each tensor in a buffer: a cache line.
pub const ALIGNMENT: usize = 128;

pub struct Memory {
    device: Device,
    buffers: BTreeMap<usize, Tensor>,
    /// None of them overlap.
    matrices: BTreeMap<usize, Matrix>,
    /// How often something has happened that makes a planned graph wrong.
    changes: u64,
    /// Small writes that have yet to be [sent](Self::send_writes), in order. ggml waits for the device after each input of
    /// a graph, and it would then be waiting for each of these in turn.
    writes: Vec<(Tensor, Vec<u8>)>,
}

struct Matrix {
    view: View,
    /// None once a graph has needed ggml's bytes. It then stays so, rather than change with each graph.
    repacked: Option<Weight>,
}

impl Memory {
    pub fn new(device: Device) -> Self {
        let (buffers, matrices) = Default::default();
        Self { device, buffers, matrices, changes: 0, writes: Vec::new() }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// The address of a new buffer.
    pub fn allocate(&mut self, bytes: usize) -> Result<usize> {
        // No card has this much, and the library would call it a wrong shape.
        let padded = bytes.saturating_add(ALIGNMENT).min(1 << 56);
        let all = self.device.zeros(DType::I8, &[padded])?;
        let start = all.global::<u8>().address();
        let address = start.next_multiple_of(ALIGNMENT);
        self.buffers.insert(address, all.view(address - start, DType::I8, &[bytes], None)?);
        Ok(address)
    }

    /// Starts the writes that were put off. Whatever else touches the memory must call this first.
    pub fn send_writes(&mut self) -> Result<()> {
        self.writes.drain(..).try_for_each(|(mut tensor, bytes)| tensor.send_bytes(bytes))
    }

    pub fn free(&mut self, buffer: Range<usize>) {
        self.writes.retain(|(tensor, _)| !buffer.contains(&tensor.global::<u8>().address()));
        self.buffers.remove(&buffer.start);
        self.forget_matrices(buffer);
        self.changes += 1;
    }

    pub fn clear(&mut self, buffer: Range<usize>, value: u8) -> Result<()> {
        self.send_writes()?;
        self.forget_matrices(buffer.clone());
        self.bytes(buffer)?.fill_bytes(value)
    }

    /// Copies ggml's bytes in. They are repacked if they are all of `weight`.
    pub fn write(&mut self, address: usize, bytes: &[u8], weight: Option<View>) -> Result<()> {
        /// The driver puts this much into the stream itself. For more, the copy counts and the wait doesn't.
        const SMALL: usize = 64 << 10;
        const MOST_PUT_OFF: usize = 32;
        let range = address..address + bytes.len();
        let is_plain = weight.is_none() && self.overlapping(&range).next().is_none();
        if is_plain && bytes.len() <= SMALL && self.writes.len() < MOST_PUT_OFF {
            self.writes.push((self.bytes(range)?, bytes.to_vec()));
            return Ok(());
        }
        self.send_writes()?;
        // What is left of a matrix stays as it is, and is repacked when it is next multiplied.
        for start in self.repacked_in(&range) {
            self.restore(start)?;
            self.matrices.remove(&start);
        }
        match weight
            .filter(|view| view.bytes() == range && self.overlapping(&range).next().is_none())
        {
            Some(view) => self.repack(view, |tensor| Weight::upload_to(tensor, bytes)),
            None => self.bytes(range)?.write_bytes(bytes),
        }
    }

    /// Copies ggml's bytes out.
    pub fn read(&mut self, address: usize, bytes: &mut [u8]) -> Result<()> {
        self.send_writes()?;
        let range = address..address + bytes.len();
        self.bytes(range.clone())?.read_bytes(bytes)?;
        for Matrix { view, repacked } in self.overlapping(&range) {
            let Some(weight) = repacked else { continue };
            let common = range.start.max(view.address)..range.end.min(view.bytes().end);
            let original = &weight.to_bytes()?[common.start - view.address..][..common.len()];
            bytes[common.start - address..][..common.len()].copy_from_slice(original);
        }
        Ok(())
    }

    /// These bytes, if they can be copied as they are because no matrix is among them.
    pub fn plain(&mut self, range: Range<usize>) -> Result<Option<Tensor>> {
        self.send_writes()?;
        let is_plain = !range.is_empty() && self.overlapping(&range).next().is_none();
        is_plain.then(|| self.bytes(range)).transpose()
    }

    /// Puts each matrix in the order that `steps` need it in.
    pub fn settle(&mut self, steps: &[Step]) -> Result<()> {
        let multiplied =
            steps.iter().filter(|step| matches!(step.op, Op::Matmul(_) | Op::Experts(_)));
        for view in multiplied.filter_map(|step| step.inputs[0]) {
            if view.value == Origin::Weight && self.overlapping(&view.bytes()).next().is_none() {
                self.repack(view, Weight::repack)?;
            }
        }
        for step in steps {
            let is_served = weight_of(step).is_some_and(|view| self.repacked(&view).is_some());
            for view in step.views().skip(usize::from(is_served)) {
                self.repacked_in(&view.bytes())
                    .into_iter()
                    .try_for_each(|start| self.restore(start))?;
            }
        }
        Ok(())
    }

    /// Where the buffer that holds `view` starts, and all of it. The view must be in ggml's order.
    pub fn buffer(&self, view: &View) -> Result<(usize, Tensor)> {
        if !self.repacked_in(&view.bytes()).is_empty() {
            return Err(Error::Invalid("a view is of part of a repacked weight".into()));
        }
        self.buffer_around(view.bytes())
    }

    pub fn weight(&self, view: &View) -> Result<Weight> {
        self.repacked(view).cloned().map_or_else(
            || {
                let (start, buffer) = self.buffer(view)?;
                let shape = weight_shape(view);
                let strides = &view.strides[view.strides.len() - shape.len()..];
                Weight::raw(buffer.view(view.address - start, view.dtype, shape, Some(strides))?)
            },
            Ok,
        )
    }

    /// `view`, if it is all of a repacked matrix.
    fn repacked(&self, view: &View) -> Option<&Weight> {
        self.matrices.get(&view.address).filter(|matrix| matrix.view == *view)?.repacked.as_ref()
    }

    fn repack(&mut self, view: View, make: impl FnOnce(Tensor) -> Result<Weight>) -> Result<()> {
        let tensor = self.bytes(view.bytes())?.view(0, view.dtype, weight_shape(&view), None)?;
        let weight = make(tensor)?;
        // SAFETY: before any op writes there, ggml's bytes are put back, and the planned graphs are dropped.
        let repacked = Some(unsafe { weight.assume_constant() });
        self.matrices.insert(view.address, Matrix { view, repacked });
        self.changes += 1;
        Ok(())
    }

    /// Puts ggml's bytes back in the matrix at `start`.
    fn restore(&mut self, start: usize) -> Result<()> {
        let Matrix { view, repacked } = &self.matrices[&start];
        if let Some(weight) = repacked {
            self.bytes(view.bytes())?.write_bytes(&weight.to_bytes()?)?;
            self.matrices.insert(start, Matrix { view: *view, repacked: None });
            self.changes += 1;
        }
        Ok(())
    }

    fn forget_matrices(&mut self, buffer: Range<usize>) {
        let before = self.matrices.len();
        self.matrices.retain(|start, _| !buffer.contains(start));
        self.changes += u64::from(self.matrices.len() < before);
    }

    fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = &Matrix> {
        let before_the_end = self.matrices.range(..range.end).rev().map(|(_, matrix)| matrix);
        before_the_end
            .take_while(|matrix| !range.is_empty() && matrix.view.bytes().end > range.start)
    }

    /// Where the repacked matrices that overlap `range` start.
    fn repacked_in(&self, range: &Range<usize>) -> Vec<usize> {
        let repacked = self.overlapping(range).filter(|matrix| matrix.repacked.is_some());
        repacked.map(|matrix| matrix.view.address).collect()
    }

    /// As they are, in whatever order.
    fn bytes(&self, range: Range<usize>) -> Result<Tensor> {
        let (start, buffer) = self.buffer_around(range.clone())?;
        buffer.view(range.start - start, DType::I8, &[range.len()], None)
    }

    fn buffer_around(&self, range: Range<usize>) -> Result<(usize, Tensor)> {
        if range.is_empty() {
            // SAFETY: no bytes can be touched. An empty tensor may have no buffer.
            return Ok((0, unsafe { self.device.borrow_memory(0, 0) }?));
        }
        let outside =
            || Error::Invalid(format!("address {:#x} is in none of its buffers", range.start));
        let nearest = self.buffers.range(..=range.start).next_back();
        let (&start, buffer) = nearest
            .filter(|&(start, buffer)| range.end - start <= buffer.shape()[0])
            .ok_or_else(outside)?;
        Ok((start, buffer.clone()))
    }
}

fn weight_shape(view: &View) -> &[usize] {
    &view.shape[if view.fits_rank(2) { 2 } else { 0 }..]
}
