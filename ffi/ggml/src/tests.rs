//! Plans and memory on the simulator, with steps that are written by hand. `.ci/llama-cpp` tests the
//! rest, under ggml itself.

use bytemuck::{cast_slice, cast_slice_mut};
use qgemm::op_graph::{Op, RopeSettings};
use qgemm::reference::Accuracy;
use qgemm::{Activation, DType, Device, DeviceSpec, Error, Rope, f16};
use workload::{gaussian, real_weights};

use crate::executor::Executor;
use crate::step::{Origin, Step, View, translate};

const WIDTH: usize = 256;

/// A buffer that is filled from its start, and the steps so far.
struct Bench {
    executor: Executor,
    start: usize,
    free: usize,
    steps: Vec<Step>,
}

impl Bench {
    const BYTES: usize = 8 << 20;

    fn new(spec: DeviceSpec) -> Self {
        let mut executor = Executor::new(Device::open(spec).unwrap()).unwrap();
        let start = executor.memory.allocate(Self::BYTES).unwrap();
        Self { executor, start, free: start, steps: Vec::new() }
    }

    fn place(&mut self, dtype: DType, shape: [usize; 4], origin: Origin) -> View {
        let view = View::packed(dtype, shape, self.free, origin);
        self.free = view.bytes().end.next_multiple_of(128);
        view
    }

    fn given(&mut self, dtype: DType, shape: [usize; 4], bytes: &[u8], origin: Origin) -> View {
        let view = self.place(dtype, shape, origin);
        self.executor
            .memory
            .write(view.address, bytes, Some(view).filter(|_| origin == Origin::Weight))
            .unwrap();
        view
    }

    fn floats(&mut self, rows: usize, columns: usize) -> View {
        let values = gaussian(rows * columns, (self.free - self.start) as u64).unwrap();
        self.given(DType::F32, [1, 1, rows, columns], cast_slice(&values), Origin::Other)
    }

    fn weight(&mut self, rows: usize) -> View {
        let bytes =
            real_weights(DType::Q4_0, [rows, WIDTH], (self.free - self.start) as u64).unwrap();
        self.given(DType::Q4_0, [1, 1, rows, WIDTH], &bytes, Origin::Weight)
    }

    /// A step whose output has the shape that ggml gives it.
    fn step(&mut self, op: Op, given: &[View]) -> View {
        let shape = match op {
            Op::Matmul(_) => [1, 1, given[1].shape[2], given[0].shape[2]],
            _ => given[0].shape,
        };
        let output = self.place(DType::F32, shape, Origin::Private(self.steps.len()));
        self.steps.push(Step::new(op, &Vec::from_iter(given.iter().copied().map(Some)), output));
        output
    }

    fn multiply(&mut self, w: View, x: View) -> View {
        self.step(Op::Matmul(None), &[w, x])
    }

    /// Makes the last step's output a result.
    fn publish(&mut self) -> View {
        let output = &mut self.steps.last_mut().unwrap().output;
        output.value = Origin::Other;
        *output
    }

    fn compute(&mut self, uid: Option<u64>) {
        self.executor.compute(uid, || Ok(self.steps.clone())).unwrap();
    }

    fn bytes(&mut self, view: View) -> Vec<u8> {
        let mut bytes = vec![0; view.bytes().len()];
        self.executor.memory.read(view.address, &mut bytes).unwrap();
        bytes
    }

    fn values(&mut self, view: View) -> Vec<f32> {
        let mut values = vec![0.0; view.bytes().len() / 4];
        self.executor.memory.read(view.address, cast_slice_mut(&mut values)).unwrap();
        values
    }
}

/// The graph that `build` makes must take this many steps, and give what its own do one by one on `cpu`.
#[track_caller]
fn assert_plan(expected_steps: usize, build: impl Fn(&mut Bench) -> Vec<View>) {
    let (mut planned, mut plain) = (Bench::new(DeviceSpec::Sim), Bench::new(DeviceSpec::Cpu));
    let (results, expected) = (build(&mut planned), build(&mut plain));
    assert_eq!(planned.executor.plan(&planned.steps).unwrap().nodes().len(), expected_steps);
    planned.compute(None);
    let memory = &mut plain.executor.memory;
    memory.send_writes().unwrap();
    let no_arena = memory.device().zeros(DType::I8, &[0]).unwrap();
    translate(&plain.steps, memory).unwrap().unoptimized().run(memory.device(), &no_arena).unwrap();
    for (result, expected) in results.into_iter().zip(expected) {
        let nmse = Accuracy::of(&planned.values(result), &plain.values(expected)).unwrap().nmse;
        assert!(nmse < 1e-5, "{nmse}");
    }
}

fn feed_forward(bench: &mut Bench, tokens: usize) -> Vec<View> {
    let (stream, gain) = (bench.floats(tokens, WIDTH), bench.floats(1, WIDTH));
    let [gate, down, up] = [(); 3].map(|()| bench.weight(WIDTH));
    let normed = bench.step(Op::Norm { centres: false, epsilon: 1e-5 }, &[stream]);
    let x = bench.step(Op::Mul, &[normed, gain]);
    let (gate, up) = (bench.multiply(gate, x), bench.multiply(up, x));
    let hidden = bench.step(Op::Activate(Activation::Silu), &[gate, up]);
    let y = bench.multiply(down, hidden);
    bench.step(Op::Add, &[stream, y]);
    vec![bench.publish()]
}

#[test]
fn a_feed_forward_of_few_tokens_is_two_matmuls() {
    [1, 3].into_iter().for_each(|tokens| assert_plan(2, |bench| feed_forward(bench, tokens)));
}

#[test]
fn an_output_in_the_place_of_the_activations_moves_out_of_their_way() {
    assert_plan(4, |bench| {
        // With fewer tokens the activations are never written.
        let results = feed_forward(bench, 513);
        let x = bench.steps[1].output.address;
        bench.steps[4].output.address = x;
        bench.steps[5].inputs[1].as_mut().unwrap().address = x;
        results
    });
}

#[test]
fn a_bias_comes_before_an_activation_and_a_residual_after() {
    assert_plan(2, |bench| {
        let (w, x, vector) = (bench.weight(32), bench.floats(1, WIDTH), bench.floats(1, 32));
        let mut y = bench.multiply(w, x);
        for op in [Op::Add, Op::Activate(Activation::GeluTanh), Op::Add, Op::Add] {
            y = bench.step(op, &[y, vector][..if op == Op::Add { 2 } else { 1 }]);
        }
        vec![bench.publish()]
    });
}

#[test]
fn a_value_that_others_read_is_kept() {
    for is_result in [false, true] {
        assert_plan(2, |bench| {
            let (w, x, other) = (bench.weight(32), bench.floats(2, WIDTH), bench.floats(2, 32));
            let y = bench.multiply(w, x);
            let y = if is_result { bench.publish() } else { y };
            bench.step(Op::Add, &[y, if is_result { other } else { y }]);
            vec![y, bench.publish()]
        });
    }
}

/// In llama.cpp's order. Three scalings stand for the attention and the caches.
fn projections(bench: &mut Bench, tokens: usize, has_biases: bool) -> Vec<View> {
    let rotation = RopeSettings::new(&Rope::neox(1e4), 0);
    let (weights, biases) = (
        [64, 32, 32].map(|rows| bench.weight(rows)),
        [64, 32, 32].map(|rows| bench.floats(1, rows)),
    );
    let (x, numbers) = (bench.floats(tokens, WIDTH), Vec::from_iter(7..7 + tokens as i32));
    let positions = bench.given(DType::I32, [1, 1, 1, tokens], cast_slice(&numbers), Origin::Other);
    let outputs = [0, 2, 1].map(|part| {
        let y = bench.multiply(weights[part], x);
        let y = if has_biases { bench.step(Op::Add, &[y, biases[part]]) } else { y };
        let heads = View::packed(y.dtype, [1, tokens, y.shape[3] / 32, 32], y.address, y.value);
        if part == 2 { heads } else { bench.step(Op::Rope(rotation), &[heads, positions]) }
    });
    let doubled = |output| {
        bench.step(Op::Scale { factor: 2.0, shift: 0.0 }, &[output]);
        bench.publish()
    };
    outputs.map(doubled).to_vec()
}

#[test]
fn any_tokens_take_one_matmul_and_one_rope() {
    for has_biases in [false, true] {
        assert_plan(2 + 3, |bench| projections(bench, 1, has_biases));
        assert_plan(2 + 3, |bench| projections(bench, 2, has_biases));
    }
}

#[test]
fn repacked_weights_still_show_ggmls_bytes() {
    let mut bench = Bench::new(DeviceSpec::Sim);
    let (w, x) = (bench.weight(48), bench.floats(1, WIDTH));
    let mut bytes = real_weights(DType::Q4_0, [48, WIDTH], 0).unwrap();
    let is_repacked = |bench: &Bench| bench.executor.memory.buffer(&w).is_err();
    let rows = |range: std::ops::Range<usize>| {
        View::packed(
            w.dtype,
            [1, 1, range.len(), WIDTH],
            w.address + 144 * range.start,
            Origin::Other,
        )
    };
    assert!(is_repacked(&bench) && bench.bytes(rows(3..20)) == bytes[3 * 144..20 * 144]);

    bench.multiply(w, x);
    let y = bench.publish();
    (0..2).for_each(|_| bench.compute(Some(1)));
    let mut expected = bench.values(y);

    // A partial write, between two replays.
    bytes.copy_within(..144, 17 * 144);
    bench.executor.memory.write(rows(17..18).address, &bytes[..144], Some(w)).unwrap();
    bench.compute(Some(1));
    expected[17] = expected[0];
    assert!(is_repacked(&bench) && bench.bytes(w) == bytes);
    assert_eq!(bench.values(y), expected);

    // A view, in the same graph as the whole.
    bench.multiply(rows(5..25), x);
    let part = bench.publish();
    bench.compute(Some(2));
    assert!(!is_repacked(&bench) && bench.bytes(w) == bytes);
    for (found, expected) in [(y, &expected[..]), (part, &expected[5..25])] {
        assert!(Accuracy::of(&bench.values(found), expected).unwrap().nmse < 1e-10);
    }
}

#[test]
fn a_replayed_graph_reads_new_inputs_until_its_buffer_is_freed() {
    let mut bench = Bench::new(DeviceSpec::Sim);
    let x = bench.floats(1, 1);
    bench.step(Op::Scale { factor: 2.0, shift: 0.0 }, &[x]);
    let y = bench.publish();
    bench.compute(Some(1));
    for value in [1.0_f32, 2.0] {
        bench.executor.memory.write(x.address, &value.to_le_bytes(), None).unwrap();
        bench.executor.compute(Some(1), || unreachable!("it is known by its number")).unwrap();
        assert_eq!(bench.values(y), [2.0 * value]);
    }
    bench.executor.free(bench.start..bench.start + Bench::BYTES);
    let error = bench.executor.compute(Some(1), || Ok(bench.steps.clone())).unwrap_err();
    assert!(error.to_string().contains("in none of its buffers"), "{error}");
}

#[test]
fn too_large_a_buffer_is_out_of_memory() {
    let mut bench = Bench::new(DeviceSpec::Sim);
    for bytes in [1 << 50, usize::MAX] {
        assert!(matches!(bench.executor.memory.allocate(bytes), Err(Error::OutOfMemory { .. })));
    }
}

#[test]
fn a_stray_index_fails_the_wait_but_the_padding_of_attention_does_not() {
    let mut bench = Bench::new(DeviceSpec::Sim);
    let (q, cache) = (bench.floats(1, 64), bench.floats(2, 64));
    let rows = bench.given(DType::I32, [1, 1, 1, 2], cast_slice(&[1, -1]), Origin::Other);
    let hidden = [0.0, f32::NEG_INFINITY].map(f16::from_f32);
    let mask = bench.given(DType::F16, [1, 1, 1, 2], cast_slice(&hidden), Origin::Other);
    bench.step(
        Op::Attention { scale: Some(1.0), max_bias: 0.0, soft_cap: 0.0 },
        &[q, cache, cache, mask],
    );
    bench.steps[0].inputs[5] = Some(rows);
    let y = bench.publish();
    bench.compute(None);
    assert!(Accuracy::of(&bench.values(y), &bench.values(cache)[64..]).unwrap().nmse < 1e-6);

    bench.step(Op::GetRows, &[cache, rows]);
    bench.compute(None);
    let error = bench.executor.memory.device().synchronize().unwrap_err();
    assert!(error.to_string().contains("row -1 of a table of 2 rows"), "{error}");
}
