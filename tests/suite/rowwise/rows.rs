//! Rows that indices name.

use anyhow::{Context, Result};
use qgemm::{DType, Device, QUANTIZABLE_TYPES, Tensor, WEIGHT_TYPES, reference};
use workload::gaussian;

use super::data::{Data, Draw, Place, coordinates};
use crate::api::assert_refused;
use crate::oracle::{Matrix, private};

crate::cases! {
    Everywhere: random_lookups, every_format_of_table, batches_of_quantized_tables, random_writes,
        quantized_writes, copies_quantize_and_dequantize, a_range_of_positions,
        a_replayed_graph_follows_its_indices, a_stray_index_is_reported_once,
        the_last_of_repeated_indices_wins, the_indices_of_a_prompt, tables_of_8_bit_floats;
}

/// Indices for `[a, b, count]` rows. Some repeat, and some are out of range.
struct Indices {
    tensor: Tensor,
    values: Vec<i64>,
    shape: [usize; 3],
}

impl Indices {
    fn draw(
        device: &Device,
        draw: &mut Draw<'_>,
        [a, b, count]: [usize; 3],
        rows: usize,
    ) -> Result<Self> {
        let ([a, b], is_wide) = (draw.part_of([a, b]), draw.rng.bool());
        // The last two would be in range if they were cut to 32 or 31 bits.
        let strays = [-1, rows as i64, if is_wide { 1 << 32 } else { i32::MIN.into() }];
        let has_strays = draw.rng.bool();
        let index = |_| {
            if has_strays && draw.rng.u8(..4) == 0 {
                draw.pick(&strays)
            } else {
                draw.rng.i64(0..rows as i64)
            }
        };
        let (values, shape): (Vec<_>, _) = ((0..a * b * count).map(index).collect(), [a, b, count]);
        let tensor = if is_wide {
            device.upload(&values, &shape)?
        } else {
            device.upload(&values.iter().map(|&index| index as i32).collect::<Vec<_>>(), &shape)?
        };
        Ok(Self { tensor, values, shape })
    }

    /// The op that has just used them must have reported a stray, if and only if they have one.
    fn check_report(&self, rows: usize) {
        let outcome = self.tensor.device().synchronize();
        if self.values.iter().all(|index| (0..rows as i64).contains(index)) {
            outcome.unwrap();
        } else {
            assert_refused(outcome, &format!("of a table of {rows} rows"));
        }
    }

    /// Where in a table of `shape` the value `at` these coordinates belongs, if anywhere.
    fn place(&self, [a, b, i, column]: [usize; 4], shape: [usize; 4]) -> Option<usize> {
        let batch = a % self.shape[0] * self.shape[1] + b % self.shape[1];
        let row = usize::try_from(self.values[batch * self.shape[2] + i]).ok()?;
        let batch = a % shape[0] * shape[1] + b % shape[1];
        (row < shape[2]).then(|| (batch * shape[2] + row) * shape[3] + column)
    }

    fn look_up(&self, table: &[f64], table_shape: [usize; 4], shape: [usize; 4]) -> Vec<f64> {
        let value =
            |i| self.place(coordinates(i, shape), table_shape).map_or(f64::NAN, |i| table[i]);
        (0..shape.iter().product()).map(value).collect()
    }
}

fn random_lookups(device: &Device) -> Result<()> {
    let device = &private(device)?;
    Draw::trials(device, 150, |draw| {
        let shape @ [a, b, count, columns] = draw.shape();
        let ([table_a, table_b], rows) = (draw.part_of([a, b]), draw.rng.usize(1..9));
        let table_shape = [table_a, table_b, rows, columns];
        let (table, x) = (draw.input(&table_shape)?, draw.input(&shape)?);
        let indices = Indices::draw(device, draw, [a, b, count], rows)?;
        let mut expected = indices.look_up(&table.values, table_shape, shape);
        let mut y = draw.output_for(&x)?;
        if draw.rng.bool() {
            device.add_positions(&x.tensor, &table.tensor, &indices.tensor, &mut y.tensor)?;
            expected.iter_mut().zip(&x.values).for_each(|(value, x)| *value += x);
        } else {
            device.get_rows(&table.tensor, &indices.tensor, &mut y.tensor)?;
        }
        indices.check_report(rows);
        y.check(&expected, 0.0)
    })
}

/// Two groups of rows are tiled, and three are left over.
fn every_format_of_table(device: &Device) -> Result<()> {
    let device = &private(device)?;
    let (rows, columns) = (35, 768);
    let picked = [34, 0, 15, 16, -1, 31, 32, 35, 21, 21];
    let (indices, shape) = (device.upload(&picked, &[picked.len()])?, [picked.len(), columns]);
    for &dtype in WEIGHT_TYPES {
        let matrix = Matrix::real(dtype, [rows, columns], 1)?;
        let values = reference::dequantize(dtype, &matrix.bytes)?;
        let row = |index: i32| values.chunks(columns).nth(index as usize);
        let expected =
            picked.map(|index| row(index).map_or(vec![f32::NAN; columns], Vec::from)).concat();
        let [repacked, raw] = matrix.upload(device)?;
        let tensor = device.upload_tensor(matrix.view()?)?;
        for (output, place) in [(DType::F32, Place::Packed), (DType::F16, Place::Window(3))] {
            for weight in [Some(&repacked), Some(&raw), None] {
                let mut y = Data::new(device, output, &shape, place)?;
                match weight {
                    Some(weight) => device.get_weight_rows(weight, &indices, &mut y.tensor)?,
                    None => device.get_rows(&tensor, &indices, &mut y.tensor)?,
                }
                assert_refused(device.synchronize(), "of a table of 35 rows");
                let exact = Data::new(device, output, &shape, place)?.fill(|i| expected[i])?;
                y.check(&exact.values, 0.0).with_context(|| format!("{dtype} {weight:?}"))?;
                // Devices differ in which NaN they write.
                let bits =
                    |values: Vec<f64>| values.into_iter().filter(|x| !x.is_nan()).map(f64::to_bits);
                assert!(bits(y.read()?).eq(bits(exact.values)), "{dtype} {weight:?}");
            }
        }
    }
    Ok(())
}

fn batches_of_quantized_tables(device: &Device) -> Result<()> {
    let device = &private(device)?;
    Draw::trials(device, 6, |draw| {
        let (dtype, columns) = (draw.pick(&[DType::Q4_0, DType::Q8_1]), draw.pick(&[96, 2080]));
        let mut around = device.zeros(dtype, &[2, 1, 5, columns + 32])?;
        around.write_bytes(&reference::quantize(dtype, &gaussian(10 * (columns + 32), 1)?)?)?;
        let table = around.narrow(3, 32..columns + 32)?;
        let values = reference::dequantize(dtype, &table.to_bytes()?)?;
        let (values, shape) =
            (Vec::from_iter(values.into_iter().map(f64::from)), [2, 3, 4, columns]);
        let (indices, mut y) = (Indices::draw(device, draw, [2, 3, 4], 5)?, draw.output(&shape)?);
        device.get_rows(&table, &indices.tensor, &mut y.tensor)?;
        indices.check_report(5);
        y.check(&indices.look_up(&values, [2, 1, 5, columns], shape), 0.0)
    })
}

fn random_writes(device: &Device) -> Result<()> {
    let device = &private(device)?;
    Draw::trials(device, 150, |draw| {
        // Single values are how a transposed cache is written.
        let shape @ [a, b, count, columns] =
            if draw.rng.u8(..5) == 0 { [1, 2, 150, 1] } else { draw.shape() };
        let table_shape @ [.., rows, _] = [a, b, count + draw.rng.usize(..4), columns];
        let (x, mut table) = (draw.input(&shape)?, draw.input(&table_shape)?);
        let indices = Indices::draw(device, draw, [a, b, count], rows)?;
        device.set_rows(&x.tensor, &indices.tensor, &mut table.tensor)?;
        indices.check_report(rows);
        let mut expected = table.values.clone();
        for (i, &value) in x.values.iter().enumerate() {
            if let Some(place) = indices.place(coordinates(i, shape), table_shape) {
                expected[place] = value;
            }
        }
        table.check(&expected, 0.0)
    })
}

fn quantized_writes(device: &Device) -> Result<()> {
    let device = &private(device)?;
    Draw::trials(device, 30, |draw| {
        let (dtype, columns) = (draw.pick(QUANTIZABLE_TYPES), draw.pick(&[32, 96, 4128]));
        let (shape, table_shape) = ([2, 2, 3, columns], [2, 2, 4, columns]);
        let (x, indices) = (draw.input(&shape)?, Indices::draw(device, draw, [2, 2, 3], 4)?);
        let mut values = gaussian(16 * columns, 1)?;
        let mut table =
            device.zeros(dtype, &[2, 2, 4, columns + 32])?.narrow(3, 32..columns + 32)?;
        table.write_bytes(&reference::quantize(dtype, &values)?)?;
        device.set_rows(&x.tensor, &indices.tensor, &mut table)?;
        indices.check_report(4);
        for (i, &value) in x.values.iter().enumerate() {
            if let Some(place) = indices.place(coordinates(i, shape), table_shape) {
                values[place] = value as f32;
            }
        }
        assert!(table.to_bytes()? == reference::quantize(dtype, &values)?, "{dtype}");
        Ok(())
    })
}

fn a_stray_index_is_reported_once(device: &Device) -> Result<()> {
    let device = &private(device)?;
    let mut table = device.upload(&[1.0_f32, 2.0], &[2, 1])?;
    let (mut y, mut indices) =
        (device.zeros(DType::F32, &[2, 1])?, device.zeros(DType::I64, &[2])?);
    let lookup = device.capture(|device| device.get_rows(&table, &indices, &mut y))?;
    for stray in [2, -1, i64::MIN, 1 << 32] {
        indices.write(&[1, stray])?;
        lookup.launch()?;
        assert_refused(y.to_vec::<f32>(), &format!("read row {stray} of a table of 2 rows"));
        assert!(matches!(y.to_vec::<f32>()?[..], [2.0, missing] if missing.is_nan()));
        device.set_rows(&y, &indices, &mut table)?;
        assert_refused(device.synchronize(), &format!("write row {stray} of a table of 2 rows"));
        assert_eq!(table.to_vec::<f32>()?, [1.0, 2.0]);

        device.get_padded_rows(&table, &indices, &mut y)?;
        assert_eq!(y.to_vec::<f32>().ok(), (stray < 0).then(|| vec![2.0, 0.0]));
    }
    Ok(())
}

/// The counts lie around those at which rows are first claimed, and then claimed by several blocks.
fn the_last_of_repeated_indices_wins(device: &Device) -> Result<()> {
    let (float, blocks) = (DType::F32, DType::Q8_0);
    for (count, rows, columns, dtype) in [
        (2, 1, 2100, float),
        (64, 9, 8, float),
        (65, 40, 32, blocks),
        (4096, 3000, 1, float),
        (4097, 3000, 1, float),
    ] {
        let mut rng = fastrand::Rng::with_seed(1);
        let named: Vec<_> = (0..2 * count).map(|_| rng.i32(0..rows as i32)).collect();
        let (x, mut expected) = (gaussian(4 * count * columns, 2)?, vec![0.0; 4 * rows * columns]);
        for (i, row) in x.chunks(columns).enumerate() {
            let place = i / count * rows + named[i % (2 * count)] as usize;
            expected[place * columns..][..columns].copy_from_slice(row);
        }
        let (x, indices) =
            (device.upload(&x, &[2, 2, count, columns])?, device.upload(&named, &[2, count])?);
        let mut table = device.zeros(dtype, &[2, 2, rows, columns])?;
        device.set_rows(&x, &indices, &mut table)?;
        let encode = if dtype == float { reference::narrow } else { reference::quantize };
        assert!(table.to_bytes()? == encode(dtype, &expected)?, "{count} indices");
    }
    Ok(())
}

/// They ascend, or do so but for one that repeats its neighbour.
fn the_indices_of_a_prompt(device: &Device) -> Result<()> {
    for (count, repeated) in [
        (65, None),
        (65, Some(64)),
        (512, None),
        (512, Some(1)),
        (512, Some(300)),
        (513, Some(512)),
    ] {
        let named =
            Vec::from_iter((0..count).map(|i| (i - usize::from(Some(i) == repeated)) as i32));
        let (x, mut expected) = (gaussian(count * 8, 2)?, vec![0.0; count * 8]);
        for (row, &place) in x.chunks(8).zip(&named) {
            expected[place as usize * 8..][..8].copy_from_slice(row);
        }
        let mut table = device.zeros(DType::F32, &[count, 8])?;
        device.set_rows(
            &device.upload(&x, &[count, 8])?,
            &device.upload(&named, &[count])?,
            &mut table,
        )?;
        assert!(table.to_vec::<f32>()? == expected, "{count} indices, with {repeated:?} repeated");
    }
    Ok(())
}

/// The blocks are in the order of a KV cache: token by token, but seen head by head.
fn copies_quantize_and_dequantize(device: &Device) -> Result<()> {
    Draw::trials(device, 12, |draw| {
        let (dtype, shape) = (draw.pick(QUANTIZABLE_TYPES), [2, 3, 5, 64]);
        let (x, mut y) = (draw.input(&shape)?, draw.output(&shape)?);
        let mut cache = device.zeros(dtype, &[2, 5, 3, 64])?.transpose(1, 2)?;
        device.copy(&x.tensor, &mut cache)?;
        device.copy(&cache, &mut y.tensor)?;
        let blocks =
            reference::quantize(dtype, &Vec::from_iter(x.values.iter().map(|&x| x as f32)))?;
        assert!(cache.to_bytes()? == blocks, "{dtype}");
        y.check(
            &Vec::from_iter(reference::dequantize(dtype, &blocks)?.into_iter().map(f64::from)),
            0.0,
        )
    })
}

fn tables_of_8_bit_floats(device: &Device) -> Result<()> {
    let (f8, columns) = (DType::F8_E4M3, 4099);
    let mut values = gaussian(2 * columns, 1)?;
    values[..4].copy_from_slice(&[1e9, -1e-3, 17.0, f32::NAN]);
    let (x, indices) = (device.upload(&values, &[2, columns])?, device.upload(&[2, 0_i32], &[2])?);
    let mut table = device.zeros(f8, &[3, columns + 1])?.narrow(1, 1..columns + 1)?;
    device.set_rows(&x, &indices, &mut table)?;
    let rounded = reference::narrow(f8, &values)?;
    let (first, second) = rounded.split_at(columns);
    assert!(table.to_bytes()? == [second, &vec![0; columns], first].concat());

    // Reading the rows, and then copying them to another such table, changes nothing.
    let (mut y, mut copy) =
        (device.zeros(DType::F16, &[2, columns])?, device.zeros(f8, &[2, columns])?);
    device.get_rows(&table, &indices, &mut y)?;
    device.copy(&y, &mut copy)?;
    assert!(copy.to_bytes()? == rounded);
    Ok(())
}

fn a_range_of_positions(device: &Device) -> Result<()> {
    let table = Data::packed(device, DType::F32, &[9, 24])?.gaussian(1)?;
    let mut x = Data::packed(device, DType::F16, &[2, 3, 24])?.gaussian(2)?;
    device.add(&x.tensor.clone(), &table.tensor.narrow(0, 5..8)?, &mut x.tensor)?;
    let expected = x.values.iter().enumerate().map(|(i, x)| x + table.values[5 * 24 + i % 72]);
    x.check(&expected.collect::<Vec<_>>(), 0.0)
}

fn a_replayed_graph_follows_its_indices(device: &Device) -> Result<()> {
    let table = Data::packed(device, DType::F16, &[4, 16])?.gaussian(1)?;
    let mut cache = Data::packed(device, DType::F16, &[4, 16])?;
    let [mut token, mut slot] = [device.zeros(DType::I32, &[1])?, device.zeros(DType::I32, &[1])?];
    let step = device.capture(|device| {
        // The graph alone keeps this alive.
        let mut x = device.zeros(DType::F32, &[1, 16])?;
        device.get_rows(&table.tensor, &token, &mut x)?;
        device.scale(&x.clone(), 2.0, 0.0, &mut x)?;
        device.set_rows(&x, &slot, &mut cache.tensor)
    })?;
    for i in 0..4 {
        token.write(&[3 - i])?;
        slot.write(&[i])?;
        step.launch()?;
    }
    cache.check(&table.values.rchunks(16).flatten().map(|x| 2.0 * x).collect::<Vec<_>>(), 0.0)
}
