//! A decoding step's layer, listed op by op as llama.cpp lists it, takes five launches and gives what the ops give.

use anyhow::{Context, Result, ensure};
use qgemm::op_graph::{Node, Op, OpGraph, Program, RopeSettings, View};
use qgemm::reference::Accuracy;
use qgemm::{Activation, DType, Device, Norm, Rope, Tensor, Weight, f16};
use workload::{download, gaussian, real_weights, upload_as};

use crate::oracle::{poisoned, private};

crate::cases! {
    Kernels: five_launches, a_gate_in_heads_joins_its_matmul, many_tokens_are_packed_once, norms_of_any_size, new_tokens_that_share_a_row, a_new_token_with_no_row;
}

const HEADS: usize = 4;
const KV_HEADS: usize = 2;

/// How the tokens of a step share the cache.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sequences {
    One,
    /// A sequence for each token, each with a stretch of the cache.
    Apart,
    /// The same, with an index that names the rows of each.
    Indexed,
}

#[derive(Clone, Copy, Debug)]
struct Layer {
    dtype: DType,
    width: usize,
    head_size: usize,
    tokens: usize,
    keys: usize,
    sequences: Sequences,
    /// As in Gemma: Q and K have norms, pairs are NeoX's, and Q is scaled by an op.
    has_head_norms: bool,
}

const SMALL: Layer = Layer {
    dtype: DType::Q4_0,
    width: 256,
    head_size: 64,
    tokens: 1,
    keys: 40,
    sequences: Sequences::One,
    has_head_norms: false,
};

/// Matrices that lie one behind the other, as they do in a file.
fn stacked<const N: usize>(
    device: &Device,
    dtype: DType,
    rows: [usize; N],
    columns: usize,
) -> Result<[Weight; N]> {
    let (all, mut first) = (device.zeros(dtype, &[rows.iter().sum(), columns])?, 0);
    let mut weights = Vec::new();
    for rows in rows {
        let bytes = real_weights(dtype, [rows, columns], first as u64)?;
        // SAFETY: nothing else has the memory.
        weights.push(unsafe {
            Weight::upload_to(all.narrow(0, first..first + rows)?, &bytes)?.assume_constant()
        });
        first += rows;
    }
    Ok(weights.try_into().expect("there is one for each count"))
}

fn gains(device: &Device, count: usize, seed: u64) -> Result<Tensor> {
    let near_a_tenth = gaussian(count, seed)?.into_iter().map(|value| 0.1 + 0.03 * value);
    Ok(device.upload(&Vec::from_iter(near_a_tenth), &[count])?)
}

pub fn compute(graph: &mut OpGraph, op: Op, inputs: &[Option<View>], shape: [usize; 4]) -> View {
    let output = graph.movable(DType::F32, shape);
    graph.push(Node::new(op, inputs, output));
    output
}

impl Layer {
    fn batches(self) -> usize {
        if self.sequences == Sequences::One { 1 } else { self.tokens }
    }

    /// The row of the cache that holds a key of a sequence. Those before the first belong to someone else.
    fn row(self, batch: usize, key: usize) -> usize {
        3 + if self.sequences == Sequences::Indexed {
            key * self.tokens + batch
        } else {
            batch * self.keys + key
        }
    }

    /// The sequence and the key of each token.
    fn places(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.tokens).map(move |token| match self.sequences {
            Sequences::One => (0, self.keys - 2 - self.tokens + token),
            _ => (token, self.keys - 1 - 2 * token),
        })
    }

    fn new_rows(self) -> Vec<i64> {
        self.places().map(|(batch, key)| self.row(batch, key) as i64).collect()
    }

    /// The graph, and the tensors that it writes: the stream and the two caches.
    fn build(self, device: &Device, new_rows: &[i64]) -> Result<(OpGraph, [Tensor; 3])> {
        let Self { dtype, width, head_size, tokens, .. } = self;
        let (mut graph, kv_width) = (OpGraph::default(), KV_HEADS * head_size);
        let rows = self.row(self.batches() - 1, self.keys - 1) + 1;
        let cache = |seed| {
            upload_as(device, DType::F16, &gaussian(rows * kv_width, seed)?, &[rows, kv_width])
        };
        let written =
            [device.upload(&gaussian(tokens * width, 1)?, &[tokens, width])?, cache(2)?, cache(3)?];
        let [stream, k_table, v_table] = written.each_ref().map(|tensor| graph.pin(tensor));

        let normed = graph.norm(stream, &Norm::rms(1e-5).gain(&gains(device, width, 4)?));
        let projections = stacked(device, dtype, [HEADS * head_size, kv_width, kv_width], width)?;
        let positions = Vec::from_iter(self.places().map(|(_, key)| 70_000 + key as i32));
        let positions = graph.pin(&device.upload(&positions, &[tokens])?);
        let factors = graph.pin(&gains(device, head_size / 4, 5)?);
        let turned = |graph: &mut OpGraph, w: &Weight, seed| -> Result<View> {
            let mut x =
                graph.matmul(normed, w).reshape([1, tokens, w.rows() / head_size, head_size]);
            let (mut rope, mut factors) =
                (Rope::normal(1e4).channels(head_size / 2), Some(factors));
            if self.has_head_norms {
                x = graph.norm(x, &Norm::rms(1e-6).gain(&gains(device, head_size, seed)?));
                (rope, factors) = (Rope::neox(1e6), None);
            }
            Ok(compute(
                graph,
                Op::Rope(RopeSettings::new(&rope, 0)),
                &[Some(x), Some(positions), factors],
                x.shape,
            ))
        };
        let mut q = turned(&mut graph, &projections[0], 6)?;
        if self.has_head_norms {
            q = compute(&mut graph, Op::Scale { factor: 5.0, shift: 0.0 }, &[Some(q)], q.shape);
        }
        let v = graph.matmul(normed, &projections[2]);
        let k = turned(&mut graph, &projections[1], 7)?.reshape(v.shape);
        for (x, table) in [(k, k_table), (v, v_table)] {
            let indices = graph.pin(&device.upload(new_rows, &[tokens])?);
            graph.set_rows(x, indices, table);
        }
        let mixed = self.attend(device, &mut graph, q, [k_table, v_table])?;
        let [output] = stacked(device, dtype, [width], HEADS * head_size)?;
        let attended = graph.matmul(mixed, &output);
        let half_way = graph.add(attended, stream);

        let normed = graph.norm(half_way, &Norm::rms(1e-5).gain(&gains(device, width, 8)?));
        let ([gate, _, up], [down]) =
            (stacked(device, dtype, [256, 16, 256], width)?, stacked(device, dtype, [width], 256)?);
        let [gate, up] = [gate, up].map(|w| graph.matmul(normed, &w));
        let hidden =
            compute(&mut graph, Op::Activate(Activation::Silu), &[Some(gate), Some(up)], up.shape);
        let fed = graph.matmul(hidden, &down);
        let sum = graph.add(fed, half_way);
        graph.copy(sum, stream);
        Ok((graph, written))
    }

    fn attend(
        self,
        device: &Device,
        graph: &mut OpGraph,
        q: View,
        tables: [View; 2],
    ) -> Result<View> {
        let (Self { head_size, tokens, keys, .. }, batches) = (self, self.batches());
        let bias = |last: usize| {
            (0..keys).map(move |key| if key <= last { f16::ZERO } else { f16::NEG_INFINITY })
        };
        let mask = Vec::from_iter(self.places().flat_map(|(_, last)| bias(last)));
        let mask = graph.pin(&device.upload(&mask, &[batches, 1, tokens / batches, keys])?);
        let index =
            Vec::from_iter((0..batches * keys).map(|i| self.row(i / keys, i % keys) as i32));
        let index = Some(graph.pin(&device.upload(&index, &[batches, keys])?));
        let index = index.filter(|_| self.sequences == Sequences::Indexed);
        let [k, v] = tables.map(|table| {
            let (table, shape) = match index {
                Some(_) => (table, [1, table.shape[2], KV_HEADS, head_size]),
                None => (
                    table.narrow(2, self.row(0, 0)..table.shape[2]),
                    [batches, keys, KV_HEADS, head_size],
                ),
            };
            Some(table.reshape(shape).transpose(1, 2))
        });
        let q = q.reshape([batches, tokens / batches, HEADS, head_size]);
        let op = Op::Attention { scale: Some(0.2), max_bias: 0.0, soft_cap: 0.0 };
        let mixed =
            compute(graph, op, &[Some(q.transpose(1, 2)), k, v, Some(mask), None, index], q.shape);
        Ok(mixed.reshape([1, 1, tokens, HEADS * head_size]))
    }
}

/// Runs a graph, and gives its launches.
fn run(device: &Device, program: &Program) -> Result<usize> {
    let arena = poisoned(device, DType::I8, &[program.arena_bytes()])?;
    let graph = device.capture(|device| program.run(device, &arena))?;
    graph.launch()?;
    Ok(graph.as_ref().launches()?.len())
}

/// Compares what a graph writes with what its ops do one by one, and gives its launches.
pub fn compare<const N: usize>(
    device: &Device,
    build: impl Fn() -> Result<(OpGraph, [Tensor; N])>,
) -> Result<usize> {
    let ((plain, expected), (fused, found)) = (build()?, build()?);
    run(device, &plain.unoptimized())?;
    let launches = run(device, &fused.optimize())?;
    for (number, (found, expected)) in found.iter().zip(&expected).enumerate() {
        let nmse = Accuracy::of(&download(found)?, &download(expected)?)?.nmse;
        ensure!(nmse < 1e-6, "the NMSE of tensor {number} is {nmse:e}");
    }
    Ok(launches)
}

/// A delta layer ends with `norm · silu(x · wᵀ)`, where both are taken as heads.
fn a_gate_in_heads_joins_its_matmul(device: &Device) -> Result<()> {
    let launches = compare(device, || {
        let (mut graph, [w]) = (OpGraph::default(), stacked(device, DType::Q4_0, [64], 256)?);
        let (x, y) = (
            device.upload(&gaussian(3 * 256, 1)?, &[3, 256])?,
            device.upload(&gaussian(3 * 64, 2)?, &[3, HEADS, 16])?,
        );
        let [input, heads] = [&x, &y].map(|tensor| graph.pin(tensor));
        let product = graph.matmul(input, &w).reshape(heads.shape);
        let activated = graph.activate(Activation::Silu, product);
        graph.push(Node::new(Op::Mul, &[Some(heads), Some(activated)], heads));
        Ok((graph, [y]))
    })?;
    assert_eq!(launches, 1);
    Ok(())
}

fn five_launches(device: &Device) -> Result<()> {
    use Sequences::{Apart, Indexed};
    let layers = [
        SMALL,
        Layer { tokens: 2, dtype: DType::Q6_K, head_size: 128, has_head_norms: true, ..SMALL },
        Layer { tokens: 3, head_size: 80, keys: 300, sequences: Apart, ..SMALL },
        Layer { tokens: 7, dtype: DType::Q8_0, head_size: 256, has_head_norms: true, ..SMALL },
        Layer { tokens: 16, dtype: DType::Q4_K, width: 2304, sequences: Indexed, ..SMALL },
        Layer { dtype: DType::F16, head_size: 96, keys: 700, has_head_norms: true, ..SMALL },
        Layer { width: 4352, ..SMALL },
    ];
    for layer in layers {
        let launches = compare(device, || layer.build(device, &layer.new_rows()))
            .context(format!("{layer:?}"))?;
        ensure!(launches == 5, "{layer:?} takes {launches} launches");
    }
    Ok(())
}

/// Past 16 tokens the matmuls are GEMMs. Their packing does the norms, and the gate and up share theirs.
fn many_tokens_are_packed_once(device: &Device) -> Result<()> {
    let layer = Layer { tokens: 20, dtype: DType::Q4_K, ..SMALL };
    compare(device, || layer.build(device, &layer.new_rows()))?;
    let program = layer.build(device, &layer.new_rows())?.0.optimize();
    let count =
        |is_one: fn(&Op) -> bool| program.nodes().iter().filter(|node| is_one(&node.op)).count();
    assert_eq!(
        [count(|op| matches!(op, Op::Matmul(_))), count(|op| matches!(op, Op::Norm { .. }))],
        [4, 0]
    );
    Ok(())
}

/// Squares, and products with the gains, are outside the range of an f32 here. A token's halves differ in size too, which
/// tells when they go to different thread blocks.
fn norms_of_any_size(device: &Device) -> Result<()> {
    /// More than the threads of `pack` keep in registers.
    const WIDTH: usize = 16640;
    const SIZES: [f32; 4] = [3e37, 1e-25, 1.0, 1e-36];
    let [w] = stacked(device, DType::Q8_0, [32], WIDTH)?;
    let gain = device.upload(&[50.0_f32; WIDTH], &[WIDTH])?;
    for (tokens, epsilon) in
        [(1, 1e-5), (2, 0.0), (4, 0.0), (4, 1e-5), (12, 0.0), (12, 1e-5), (17, 0.0), (17, 1e-5)]
    {
        let size = |index: usize| {
            SIZES[index / WIDTH % 4] * if index % WIDTH < WIDTH / 2 { 1.0 } else { 0.1 }
        };
        let values = gaussian(tokens * WIDTH, 9)?
            .into_iter()
            .enumerate()
            .map(|(index, value)| value * size(index));
        let x = device.upload(&Vec::from_iter(values), &[tokens, WIDTH])?;
        let build = || {
            let (mut graph, y) = (OpGraph::default(), poisoned(device, DType::F32, &[tokens, 32])?);
            let [input, output] = [&x, &y].map(|tensor| graph.pin(tensor));
            let normed = graph.norm(input, &Norm::rms(epsilon).gain(&gain));
            let product = graph.matmul(normed, &w);
            graph.copy(product, output);
            // Each token is judged by itself, since they may differ by many orders of magnitude.
            let [a, b, c, d] =
                [0, 1, 2, 3].map(|token| y.narrow(0, token % tokens..token % tokens + 1));
            Ok((graph, [a?, b?, c?, d?]))
        };
        let launches = compare(device, build)
            .context(format!("{tokens} tokens, with an epsilon of {epsilon}"))?;
        assert!(launches == 1 || tokens > 16);
    }
    Ok(())
}

fn new_tokens_that_share_a_row(device: &Device) -> Result<()> {
    let layer = Layer { tokens: 4, ..SMALL };
    let rows = layer.new_rows();
    assert_eq!(compare(device, || layer.build(device, &[rows[0], rows[1], rows[0], rows[3]]))?, 5);
    Ok(())
}

fn a_new_token_with_no_row(device: &Device) -> Result<()> {
    let device = &private(device)?;
    let (graph, [_, keys, _]) = SMALL.build(device, &[1 << 32])?;
    let before = download(&keys)?;
    assert_eq!(run(device, &graph.optimize())?, 5);
    let error = device.synchronize().unwrap_err().to_string();
    assert!(error.contains("write row 4294967296 of a table of 43 rows"), "{error}");
    assert_eq!(download(&keys)?, before);
    Ok(())
}
