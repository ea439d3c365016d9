//! Reading and writing the rows of a table that indices name: embeddings, and the KV cache.

use kernels::bad_index::BadIndex;
use kernels::rowwise::access::Vectors;
use kernels::rowwise::decode::{Table, decode_rows};
use kernels::rowwise::encode::encode_rows;
use kernels::rowwise::f8_rows::{get_f8_rows, set_f8_rows};
use kernels::rowwise::rows::{get_rows, set_rows};
use kernels::{accesses, encodable_formats, table_formats};

use super::arguments::{Operand, fastest, group_per_tile, suits};
use super::checks::{MAX_ROWS, Output, device_rows, divides, floats, require_type};
use super::indices::RowIndices;
use crate::device::Plan;
use crate::error::ensure;
use crate::formats::{NUMBERS, dispatch};
use crate::reference::{narrow, quantize, rowwise as reference};
use crate::tensor::{Rows, Strided};
use crate::{DEQUANTIZABLE_TYPES, DType, Device, QUANTIZABLE_TYPES, Result, Tensor, Weight};

/// A table to read, whose first rows may be tiled.
struct Source {
    tiled: Option<Strided>,
    raw: Strided,
    /// Whether a negative index stands for a row of zeros.
    has_padding: bool,
}

impl Source {
    fn raw(device: &Device, table: &Tensor) -> Result<Self> {
        require_type(table, DEQUANTIZABLE_TYPES, "the table")?;
        Ok(Self { tiled: None, raw: device_rows(device, table, "the table")?, has_padding: false })
    }
}

/// Indices are I32 or I64, and stay on the device, so a [graph](Self::capture) can be replayed with new
/// ones. Hence one that is outside the table is an error of the next [`synchronize`](Self::synchronize) or
/// read. Its row reads as NaN, and is not written.
impl Device {
    /// `y[…, i, :] = table[indices[…, i], :]`, for a table in any of [`DEQUANTIZABLE_TYPES`].
    ///
    /// A table of more than two dimensions has a matrix for each batch of `y`. Its batches, and those
    /// of `indices`, repeat as in [`add`](Self::add).
    pub fn get_rows(&self, table: &Tensor, indices: &Tensor, y: &mut Tensor) -> Result<()> {
        self.read_table(table, Some(indices), y)
    }

    /// [`get_rows`](Self::get_rows), except that a negative index is padding, and gives a row of zeros.
    pub fn get_padded_rows(&self, table: &Tensor, indices: &Tensor, y: &mut Tensor) -> Result<()> {
        self.look_up(
            Source { has_padding: true, ..Source::raw(self, table)? },
            Some(indices),
            None,
            y,
        )
    }

    /// Without `indices` it reads each row in turn, and `y` must have the table's shape.
    pub(super) fn read_table(
        &self,
        table: &Tensor,
        indices: Option<&Tensor>,
        y: &Tensor,
    ) -> Result<()> {
        self.look_up(Source::raw(self, table)?, indices, None, y)
    }

    /// [`get_rows`](Self::get_rows) from one matrix in one of ggml's types, for a model whose
    /// embeddings are its output weights too.
    pub fn get_weight_rows(&self, table: &Weight, indices: &Tensor, y: &mut Tensor) -> Result<()> {
        let shape = table.shape();
        ensure!(!table.is_batch(), Shape, "the table must be one matrix, not a batch {shape:?}");
        let strided = |rows: Rows| Strided {
            shape: [1, 1, rows.count, rows.columns],
            strides: [0, 0, rows.stride, rows.dtype.block_bytes()],
            region: rows.region,
            dtype: rows.dtype,
        };
        let [tiled, raw] = table.parts(self)?.map(strided);
        let source = Source {
            tiled: Some(tiled).filter(|tiled| !tiled.is_empty()),
            raw,
            has_padding: false,
        };
        self.look_up(source, Some(indices), None, y)
    }

    /// `y[…, i, :] = x[…, i, :] + table[positions[…, i], :]`: learned position embeddings, from a
    /// table of F32, F16 or BF16. It works in place.
    ///
    /// For a range of positions that the host knows, [`add`](Self::add) those rows of the table.
    pub fn add_positions(
        &self,
        x: &Tensor,
        table: &Tensor,
        positions: &Tensor,
        y: &mut Tensor,
    ) -> Result<()> {
        let source =
            Source { tiled: None, raw: floats(self, table, "the table")?, has_padding: false };
        self.look_up(source, Some(positions), Some(x), y)
    }

    /// `table[…, indices[…, i], :] = x[…, i, :]`, converting to F32, F16, BF16 or F8_E4M3, or
    /// quantizing to any of [`QUANTIZABLE_TYPES`].
    ///
    /// The batches of `indices` repeat as in [`add`](Self::add). If those of one batch name a row more than
    /// once, the last one wins.
    pub fn set_rows(&self, x: &Tensor, indices: &Tensor, table: &mut Tensor) -> Result<()> {
        self.write_table(x, Some(indices), table)
    }

    /// Without `indices` it writes each row in turn, and `x` must have the table's shape.
    pub(super) fn write_table(
        &self,
        x: &Tensor,
        indices: Option<&Tensor>,
        table: &Tensor,
    ) -> Result<()> {
        let (from, to) = (x.shape(), table.shape());
        let types = if table.dtype().is_quantized() { QUANTIZABLE_TYPES } else { &NUMBERS };
        let (output, x) =
            (Output::of_types(self, table, types, "the table")?, floats(self, x, "x")?);
        let ([a, b, count, columns], table) = (x.shape, output.view.clone());
        let fits = table.shape == [a, b, table.shape[2], columns];
        ensure!(fits, Shape, "x has shape {from:?}, so its rows don't fit in a table of {to:?}");
        output.check_apart(&x, "x")?;
        let indices = RowIndices::new(
            self,
            &output,
            (indices, "the indices"),
            [a, b, count],
            table.shape[2],
        )?;
        if x.is_empty() {
            return Ok(());
        }

        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                let (x, indices) = (cpu.read(&x)?, indices.for_reference(cpu, BadIndex::WRITE)?);
                let encode = if table.dtype.is_quantized() { quantize } else { narrow };
                let rows = encode(table.dtype, &x.values)?;
                cpu.0.on_host([], &table.region, |[], bytes| {
                    reference::set_rows(&table, bytes, &indices, x.shape, &rows);
                });
                Ok(())
            });
        }
        let kernel = encodable_formats!(dispatch!(table.dtype, Q => encode_rows::<Q>()))
            .or((table.dtype == DType::F8_E4M3).then(set_f8_rows))
            .unwrap_or_else(|| accesses!(fastest!([&x, &table], A => set_rows::<A>())));
        let ((partition, config), mut launches) = (group_per_tile(x.shape)?, Plan::new(self));
        let claims = indices.claim_rows(&mut launches)?;
        launches.push(move |queue| {
            let arguments = (x.input(), indices.for_kernel(), claims, table.output(), partition);
            // SAFETY: the partition is of `x`, whose batches and rows the table shares, the kernel
            // checks each index against the table's rows, and the claims are of these indices.
            Ok(unsafe { queue.launch(kernel, config, arguments) }?)
        });
        launches.submit()
    }

    /// Only a table of plain numbers in ggml's order can have an `addend`, and it needs `indices`.
    fn look_up(
        &self,
        Source { tiled, raw, has_padding }: Source,
        indices: Option<&Tensor>,
        addend: Option<&Tensor>,
        y: &Tensor,
    ) -> Result<()> {
        let output = Output::new(self, y, "y")?;
        let tiled_rows = tiled.as_ref().map_or(0, |tiled| tiled.shape[2]);
        let ([a, b, count, columns], rows) = (output.view.shape, tiled_rows + raw.shape[2]);
        let (shape, width, batches) = (y.shape(), raw.shape[3], &raw.shape[..2]);
        ensure!(width == columns, Shape, "y has shape {shape:?}, but the table rows of {width}");
        ensure!(
            divides(batches, &[a, b]),
            Shape,
            "the table has batches {batches:?}, which can't be repeated to fill {shape:?}"
        );
        let fits = rows.max(columns) <= MAX_ROWS;
        ensure!(fits, Shape, "a table can have at most {MAX_ROWS} rows and columns");
        output.check_apart(&raw, "the table")?;
        let what = if addend.is_some() { "the positions" } else { "the indices" };
        let mut indices = RowIndices::new(self, &output, (indices, what), [a, b, count], rows)?;
        indices.has_padding = has_padding;
        let addend = addend.map(|x| output.input(x, "x")).transpose()?;
        let y = output.view;
        if y.is_empty() {
            return Ok(());
        }

        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                let indices = indices.for_reference(cpu, BadIndex::READ)?;
                let mut values = cpu.0.on_host([], &raw.region, |[], bytes| {
                    reference::get_rows(&raw, bytes, &indices, has_padding, y.shape)
                })?;
                if let Some(addend) = cpu.read_optional(&addend)? {
                    values.zip(&addend, |value, added| value + added);
                }
                cpu.write(&y, &values)
            });
        }
        let (partition, config) = group_per_tile(y.shape)?;
        if tiled.is_none() && raw.dtype == DType::F8_E4M3 {
            return self.submit(move |queue| {
                let arguments = (raw.broadcast(), indices.for_kernel(), y.output(), partition);
                // SAFETY: as below.
                unsafe { queue.launch(get_f8_rows(), config, arguments) }
            });
        }
        if tiled.is_none() && !raw.dtype.is_quantized() {
            let kernel = accesses!(fastest!([&raw, &addend, &y], A => get_rows::<A>()));
            return self.submit(move |queue| {
                let arguments =
                    (raw.broadcast(), indices.for_kernel(), addend.input(), y.output(), partition);
                // SAFETY: the partition is of `y`, whose rows are as long as the table's, and the kernel
                // checks each index against those that it has.
                unsafe { queue.launch(kernel, config, arguments) }
            });
        }
        let kernel = table_formats!(dispatch!(raw.dtype, T => decode_rows::<T>()))
            .expect("every type that is quantized or tiled is on the list");
        let (is_aligned, tiled_rows) = (suits::<Vectors>(&[&y]).into(), tiled_rows as u32);
        self.submit(move |queue| {
            let table =
                Table { tiled: tiled.input().first.bytes, tiled_rows, raw: raw.broadcast() };
            let arguments = (table, indices.for_kernel(), y.output(), is_aligned, partition);
            // SAFETY: as above. Rows of these types are whole blocks, and aligned as those are.
            unsafe { queue.launch(kernel, config, arguments) }
        })
    }
}
