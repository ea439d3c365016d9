//! Seeded random graphs, placed as ggml places them, must give the same results optimized as node by node.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use qgemm::op_graph::{Node, Op, OpGraph, Program, RopeSettings, View};
use qgemm::reference::{self, Accuracy};
use qgemm::{Activation, DType, Device, Rope, Tensor, Weight};
use workload::gaussian;

use crate::oracle::poisoned;

crate::cases! {
    Everywhere: random_graphs, memory_is_used_again;
}

const WIDTHS: [usize; 2] = [64, 128];
const HEAD: usize = 32;
/// The rows of matrices that lie one behind the other, as Q, K and V do.
const STACKED: [usize; 3] = [128, 64, 64];
const MOST_TOKENS: usize = 5;

/// What an op of a random graph reads or writes, before it has a place.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Operand {
    /// The result with this number.
    Result(usize),
    /// The same, as `[tokens, heads, HEAD]`.
    Heads(usize),
    /// The tokens of this width that the graph is given, and may write to.
    Stream(usize),
    /// A window of one long vector.
    Vector {
        start: usize,
        length: usize,
    },
    /// One of the stacked matrices with this many columns.
    Matrix {
        columns: usize,
        index: usize,
    },
    /// A table of this width.
    Cache(usize),
    Positions,
}

impl Operand {
    fn result(self) -> Option<usize> {
        if let Self::Result(number) | Self::Heads(number) = self { Some(number) } else { None }
    }
}

#[derive(Debug)]
struct Recipe {
    tokens: usize,
    /// Each with its inputs and its output.
    ops: Vec<(Op, Vec<Operand>, Operand)>,
    /// Those of the results.
    widths: Vec<usize>,
    rng: Rng,
}

impl Recipe {
    fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let tokens = [1, 1, 2, MOST_TOKENS][rng.usize(..4)];
        let mut recipe = Self { tokens, ops: Vec::new(), widths: Vec::new(), rng };
        while recipe.ops.len() < 16 {
            let x = recipe.pick(None);
            recipe.add_op(x);
        }
        recipe
    }

    fn width(&self, operand: Operand) -> usize {
        match operand {
            Operand::Stream(width) => width,
            _ => self.widths[operand.result().expect("only those two are picked")],
        }
    }

    /// Something with a row for each token: mostly the newest, which makes chains that can be fused.
    fn pick(&mut self, width: Option<usize>) -> Operand {
        let results = (0..self.widths.len()).rev().map(Operand::Result);
        let mut all = Vec::from_iter(results.chain(WIDTHS.map(Operand::Stream)));
        all.retain(|&operand| width.is_none_or(|width| self.width(operand) == width));
        let among = if width.is_none() && self.rng.f32() < 0.7 { 1 } else { all.len() };
        all[self.rng.usize(..among)]
    }

    fn compute(&mut self, op: Op, inputs: &[Operand], width: usize) -> Operand {
        let number = self.widths.len();
        let output =
            if let Op::Rope(_) = op { Operand::Heads(number) } else { Operand::Result(number) };
        self.widths.push(width);
        self.ops.push((op, inputs.to_vec(), output));
        Operand::Result(number)
    }

    fn add_op(&mut self, x: Operand) {
        let width = self.width(x);
        let other = self.pick(Some(width));
        let vector = Operand::Vector { start: HEAD * self.rng.usize(..4), length: width };
        let norm = Op::Norm { centres: self.rng.bool(), epsilon: 1e-5 };
        let arithmetic = if self.rng.bool() { Op::Add } else { Op::Mul };
        let (op, inputs) = match self.rng.usize(..15) {
            0..4 => return self.add_projections(x),
            4 | 5 => (arithmetic, vec![x, vector]),
            6 => (arithmetic, vec![x, other]),
            7 => (arithmetic, vec![other, x]),
            8 => (Op::Activate(Activation::GeluTanh), vec![x]),
            9 => (Op::Activate(Activation::Silu), vec![x, other]),
            10 | 11 => (norm, vec![x]),
            12 => (Op::GetRows, vec![Operand::Cache(width), Operand::Positions]),
            13 => {
                return self.ops.push((
                    Op::SetRows,
                    vec![x, Operand::Positions],
                    Operand::Cache(width),
                ));
            }
            _ => {
                let stream = Operand::Stream(width);
                let write =
                    if self.rng.bool() { (Op::Add, vec![stream, x]) } else { (Op::Copy, vec![x]) };
                return self.ops.push((write.0, write.1, stream));
            }
        };
        self.compute(op, &inputs, width);
    }

    /// Products of `x` with neighbouring matrices, which may each get a bias and be turned. Other ops may come between.
    fn add_projections(&mut self, x: Operand) {
        let (has_biases, are_turned) = (self.rng.bool(), self.rng.bool());
        for index in 0..self.rng.usize(1..=STACKED.len()) {
            let (matrix, rows) =
                (Operand::Matrix { columns: self.width(x), index }, STACKED[index]);
            let mut y = self.compute(Op::Matmul(None), &[matrix, x], rows);
            if has_biases {
                let bias = Operand::Vector { start: STACKED[..index].iter().sum(), length: rows };
                y = self.compute(Op::Add, &[y, bias], rows);
            }
            if let (true, Some(number)) = (are_turned, y.result()) {
                let rope = Op::Rope(RopeSettings::new(&Rope::neox(100.0), 0));
                self.compute(rope, &[Operand::Heads(number), Operand::Positions], rows);
            }
            if self.rng.f32() < 0.3 {
                let other = self.pick(None);
                self.add_op(other);
            }
        }
    }

    /// For each result, the last op that reads it; none if it is read from outside, as a few are and all the unused.
    fn last_readers(&self) -> Vec<Option<usize>> {
        let mut rng = self.rng.clone();
        let reads =
            |number, inputs: &[Operand]| inputs.iter().any(|input| input.result() == Some(number));
        let last = |number| self.ops.iter().rposition(|(_, inputs, _)| reads(number, inputs));
        (0..self.widths.len()).map(|number| last(number).filter(|_| rng.f32() > 0.15)).collect()
    }

    /// The floats of a pool that each result takes. As in ggml, that is the first free place, or the place of
    /// an input that an elementwise op is the last to read.
    fn places(&self) -> Vec<Range<usize>> {
        let (last_readers, mut places) = (self.last_readers(), Vec::<Range<usize>>::new());
        for (index, (op, inputs, output)) in self.ops.iter().enumerate() {
            let Some(number) = output.result() else { continue };
            let length = self.tokens * self.widths[number];
            let is_alive =
                |&earlier: &usize| last_readers[earlier].is_none_or(|last| last >= index);
            let mut parents = inputs.iter().filter_map(|input| input.result());
            let dying = parents.find(|&parent| last_readers[parent] == Some(index));
            let is_free = |start: &usize| {
                let mut taken = (0..number).filter(is_alive).map(|alive| &places[alive]);
                taken.all(|place| place.end <= *start || start + length <= place.start)
            };
            let start = match dying {
                Some(parent) if !matches!(op, Op::Matmul(_)) => places[parent].start,
                _ => (0..).step_by(HEAD).find(is_free).expect("the pool has no end"),
            };
            places.push(start..start + length);
        }
        places
    }
}

/// What no graph changes.
struct Constants {
    vector: Tensor,
    /// For each of the widths.
    matrices: Vec<Vec<Weight>>,
    positions: Tensor,
}

impl Constants {
    fn new(device: &Device) -> Result<Self> {
        let rows: usize = STACKED.iter().sum();
        let stack = |columns: usize| -> Result<Vec<Weight>> {
            let scaled = |value| value / (columns as f32).sqrt();
            let values = Vec::from_iter(gaussian(rows * columns, 1)?.into_iter().map(scaled));
            let (all, mut first) = (device.zeros(DType::Q8_0, &[rows, columns])?, 0);
            let matrix = |rows: &usize| {
                let (range, start) = (first..first + rows, first * columns);
                first += rows;
                let bytes = reference::quantize(DType::Q8_0, &values[start..][..rows * columns])?;
                Ok(Weight::upload_to(all.narrow(0, range)?, &bytes)?)
            };
            STACKED.iter().map(matrix).collect()
        };
        Ok(Self {
            vector: device.upload(&gaussian(rows, 2)?, &[rows])?,
            matrices: WIDTHS.into_iter().map(stack).collect::<Result<_>>()?,
            positions: device.upload(&[3_i32, 0, 4, 1, 2], &[MOST_TOKENS])?,
        })
    }
}

/// The recipe's graph in new memory, and all the tensors that are read from outside it.
fn build(
    device: &Device,
    recipe: &Recipe,
    constants: &Constants,
) -> Result<(OpGraph, Vec<Tensor>)> {
    let (places, tokens, mut graph) = (recipe.places(), recipe.tokens, OpGraph::default());
    let pool =
        poisoned(device, DType::F32, &[places.iter().map(|place| place.end).max().unwrap_or(0)])?;
    let mut outside = Vec::new();
    let mut results = Vec::new();
    for (number, (place, last_reader)) in places.into_iter().zip(recipe.last_readers()).enumerate()
    {
        let tensor = pool.narrow(0, place)?.reshape(&[tokens, recipe.widths[number]])?;
        let pinned = graph.pin(&tensor);
        results.push(match last_reader {
            // The other front end leaves it to the graph where its values go.
            Some(_) if number % 5 == 0 => graph.movable(DType::F32, pinned.shape),
            Some(_) => View { value: graph.temporary(&pool), ..pinned },
            None => pinned,
        });
        outside.extend(last_reader.is_none().then_some(tensor));
    }
    let mut given = |rows: usize, seed| -> Result<Vec<View>> {
        let mut one = |width| {
            outside.push(device.upload(&gaussian(rows * width, seed)?, &[rows, width])?);
            Ok(graph.pin(&outside[outside.len() - 1]))
        };
        WIDTHS.into_iter().map(&mut one).collect()
    };
    let (streams, caches) = (given(tokens, 3)?, given(MOST_TOKENS, 4)?);
    let [vector, positions] =
        [&constants.vector, &constants.positions].map(|tensor| graph.pin(tensor));

    let which = |width| usize::from(width == WIDTHS[1]);
    for (op, inputs, output) in &recipe.ops {
        let mut view = |operand| match operand {
            Operand::Result(number) => results[number],
            Operand::Heads(number) => {
                results[number].reshape([1, tokens, recipe.widths[number] / HEAD, HEAD])
            }
            Operand::Stream(width) => streams[which(width)],
            Operand::Vector { start, length } => vector.narrow(3, start..start + length),
            Operand::Matrix { columns, index } => {
                graph.weight(&constants.matrices[which(columns)][index])
            }
            Operand::Cache(width) => caches[which(width)],
            Operand::Positions => positions.narrow(3, 0..tokens),
        };
        let inputs = Vec::from_iter(inputs.iter().map(|&input| Some(view(input))));
        let node = Node::new(*op, &inputs, view(*output));
        graph.push(node);
    }
    Ok((graph, outside))
}

type Kind = fn(&Node) -> bool;

/// The nodes that only a pass can make. The graphs must have them all, or the comparison would show little.
const JOINED: [(&str, Kind); 10] = [
    ("a bias", |node| matches!(node.op, Op::Matmul(_)) && node.inputs[2].is_some()),
    ("an activation", |node| matches!(node.op, Op::Matmul(Some(_)))),
    ("a gate", |node| matches!(node.op, Op::Matmul(_)) && node.inputs[3].is_some()),
    ("a residual", |node| matches!(node.op, Op::Matmul(_)) && node.inputs[4].is_some()),
    ("a norm of a sum", |node| node.second_output.is_some()),
    ("a norm's gain", |node| matches!(node.op, Op::Norm { .. }) && node.inputs[2].is_some()),
    ("a norm's bias", |node| matches!(node.op, Op::Norm { .. }) && node.inputs[3].is_some()),
    ("rows that are added", |node| node.op == Op::GetRows && node.inputs[2].is_some()),
    ("three matrices as one", |node| node.output.shape[2..] == [MOST_TOKENS, 256]),
    ("a RoPE of two parts", |node| matches!(node.op, Op::Rope(_)) && node.output.shape[2] > 4),
];

fn random_graphs(device: &Device) -> Result<()> {
    let constants = Constants::new(device)?;
    let is_simulated = device.info().tier.is_some() && !crate::is_fast(device);
    let mut all_nodes = Vec::new();
    for seed in 0..if is_simulated { 200 } else { 1000 } {
        let recipe = Recipe::random(seed);
        let run = |prepare: fn(OpGraph) -> _| -> Result<_> {
            let (graph, outside) = build(device, &recipe, &constants)?;
            let program: Program = prepare(graph);
            program.run(device, &poisoned(device, DType::I8, &[program.arena_bytes()])?)?;
            let values =
                outside.iter().map(Tensor::to_vec::<f32>).collect::<qgemm::Result<Vec<_>>>()?;
            Ok((program.nodes().to_vec(), values))
        };
        let context = || format!("with seed {seed}: {recipe:?}");
        let (_, expected) = run(OpGraph::unoptimized).with_context(context)?;
        let (nodes, found) = run(OpGraph::optimize).with_context(context)?;
        for (found, expected) in found.iter().zip(&expected) {
            // A difference in an f32's last bit can tip the rounding of an activation to 16 bits.
            let nmse = Accuracy::of(found, expected)?.nmse;
            ensure!(nmse < 1e-6, "the NMSE is {nmse:e} {}", context());
        }
        all_nodes.extend(nodes);
    }
    for (name, is_one) in JOINED {
        ensure!(all_nodes.iter().any(is_one), "no graph had {name}");
    }
    Ok(())
}

/// Each step of this chain needs its input, and a product that can't be written over that.
fn memory_is_used_again(device: &Device) -> Result<()> {
    let w = Weight::raw(device.upload(&[0.0_f32, 1.0, 1.0, 0.0], &[2, 2])?)?;
    let stream = device.upload(&[1.0_f32, 2.0], &[1, 2])?;
    let mut graph = OpGraph::default();
    let pinned = graph.pin(&stream);
    let last = (0..9).fold(pinned, |x, _| {
        let swapped = graph.matmul(x, &w);
        graph.add(swapped, swapped)
    });
    graph.copy(last, pinned);

    let program = graph.optimize();
    assert_eq!(program.arena_bytes(), 2 * 128);
    let too_small = program.run(device, &device.zeros(DType::I8, &[255])?).unwrap_err();
    assert!(too_small.to_string().contains("but 256 are needed"), "{too_small}");
    program.run(device, &device.zeros(DType::I8, &[256])?)?;
    assert_eq!(stream.to_vec::<f32>()?, [1024.0, 512.0]);
    Ok(())
}
