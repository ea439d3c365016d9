//! The exported functions, on the simulator: each must pass its arguments on to the right op.

mod header;
mod processes;

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

use bytemuck::cast_slice;
use host::{DType, DeviceSpec, f16, gguf, reference};

use crate::blocks::*;
use crate::call::{qgemm_last_error, qgemm_release, qgemm_synchronize};
use crate::matmul::*;
use crate::operators::*;
use crate::process::Process;
use crate::types::{Activation, Repacked, RopeOptions, Status, Stream, Tensor, Type};

/// Memory that is aligned for any block.
struct Buffer(Vec<u128>, Tensor);

impl Buffer {
    fn new<T: bytemuck::Pod>(values: &[T], r#type: Type, extents: &[i64]) -> Self {
        let mut memory = vec![0_u128; size_of_val(values).div_ceil(16)];
        bytemuck::cast_slice_mut(&mut memory)[..size_of_val(values)].copy_from_slice(cast_slice::<
            T,
            u8,
        >(
            values
        ));
        let ne = std::array::from_fn(|d| extents.get(d).copied().unwrap_or(1));
        let tensor = Tensor { data: memory.as_mut_ptr().cast(), r#type, ne, nb: [0; 4] };
        Self(memory, tensor)
    }

    fn floats(values: &[f32], extents: &[i64]) -> Self {
        Self::new(values, Type::F32, extents)
    }

    fn bytes(bytes: &[u8]) -> Self {
        Self::new(bytes, Type::F32, &[])
    }

    fn at<T>(&self) -> *mut T {
        self.1.data.cast()
    }

    fn tensor(&self) -> Option<&Tensor> {
        Some(&self.1)
    }

    #[track_caller]
    fn holds(&self, status: Status, expected: &[f32]) {
        assert_eq!(status, Status::OK, "{}", last_error());
        let found = &cast_slice(&self.0)[..expected.len()];
        let nmse = reference::Accuracy::of(found, expected).unwrap().nmse;
        assert!(nmse < 1e-6, "{found:?} is not {expected:?}");
    }
}

fn stream() -> Stream {
    Process::current_or(|| Ok(DeviceSpec::Sim)).unwrap();
    Stream(null_mut())
}

fn last_error() -> String {
    // SAFETY: it is a C string until this thread's next failure.
    unsafe { CStr::from_ptr(qgemm_last_error()) }.to_string_lossy().into_owned()
}

#[test]
fn each_format_has_its_functions() {
    type Gemm = unsafe extern "C" fn(
        *const c_void,
        *const c_void,
        *mut f32,
        i32,
        i32,
        i32,
        Stream,
    ) -> Status;
    type Dequantize = unsafe extern "C" fn(*const c_void, *mut f32, i64, Stream) -> Status;
    type Quantize = unsafe extern "C" fn(*const f32, *mut c_void, i64, Stream) -> Status;
    let formats: [(_, Option<Gemm>, Dequantize, Option<Quantize>); 9] = [
        (DType::Q4_0, Some(qgemm_gemm_q4_0_q8_1), qgemm_dequantize_q4_0, Some(qgemm_quantize_q4_0)),
        (DType::Q4_1, Some(qgemm_gemm_q4_1_q8_1), qgemm_dequantize_q4_1, Some(qgemm_quantize_q4_1)),
        (DType::Q5_0, Some(qgemm_gemm_q5_0_q8_1), qgemm_dequantize_q5_0, Some(qgemm_quantize_q5_0)),
        (DType::Q5_1, Some(qgemm_gemm_q5_1_q8_1), qgemm_dequantize_q5_1, Some(qgemm_quantize_q5_1)),
        (DType::Q8_0, Some(qgemm_gemm_q8_0_q8_1), qgemm_dequantize_q8_0, Some(qgemm_quantize_q8_0)),
        (DType::Q8_1, None, qgemm_dequantize_q8_1, Some(qgemm_quantize_q8_1)),
        (DType::Q4_K, Some(qgemm_gemm_q4_k_q8_1), qgemm_dequantize_q4_k, None),
        (DType::Q5_K, Some(qgemm_gemm_q5_k_q8_1), qgemm_dequantize_q5_k, None),
        (DType::Q6_K, Some(qgemm_gemm_q6_k_q8_1), qgemm_dequantize_q6_k, None),
    ];
    let (sample, [m, n, k]) = (gguf::sample(), [3, 32, 1536]);
    let bytes_of = |name: &str| sample.tensor(name).unwrap().data();
    let originals =
        Buffer::floats(&reference::dequantize(DType::F16, bytes_of("f16")).unwrap(), &[]);
    let a = Buffer::bytes(bytes_of("q8_1_bytes"));
    let tokens = reference::dequantize(DType::Q8_1, bytes_of("q8_1_bytes")).unwrap();

    for (dtype, gemm, dequantize, quantize) in formats {
        let name = dtype.name().to_lowercase().replace("q8_1", "q8_1_bytes");
        let (bytes, y) = (bytes_of(&name), Buffer::floats(&vec![f32::NAN; n * k], &[]));
        let (b, values) = (Buffer::bytes(bytes), reference::dequantize(dtype, bytes).unwrap());
        // SAFETY: each buffer has the values that the call describes.
        unsafe {
            y.holds(dequantize(b.at(), y.at(), (n * k) as i64, stream()), &values);
            if let Some(gemm) = gemm {
                let status = gemm(a.at(), b.at(), y.at(), m as i32, n as i32, k as i32, stream());
                y.holds(status, &products(&tokens[..m * k], &values, k));
            }
            if let Some(quantize) = quantize {
                assert_eq!(quantize(originals.at(), y.at(), (n * k) as i64, stream()), Status::OK);
                assert!(&cast_slice::<_, u8>(&y.0)[..bytes.len()] == bytes, "{dtype}");
            }
        }
    }
}

fn products(x: &[f32], w: &[f32], k: usize) -> Vec<f32> {
    let dot = |x: &[f32], w: &[f32]| x.iter().zip(w).map(|(x, w)| x * w).sum();
    x.chunks(k).flat_map(|x| w.chunks(k).map(move |w| dot(x, w))).collect()
}

#[test]
fn weights_multiply_raw_and_repacked() {
    let (sample, [n, k]) = (gguf::sample(), [32, 1536]);
    let tokens =
        reference::dequantize(DType::F16, sample.tensor("f16").unwrap().data()).unwrap().repeat(2);
    for (name, r#type) in [
        ("q3_k", Type::Q3_K),
        ("iq2_s", Type::IQ2_S),
        ("mxfp4", Type::MXFP4),
        ("iq1_m", Type::IQ1_M),
    ] {
        let blocks = sample.tensor(name).unwrap();
        let values = reference::dequantize(blocks.dtype(), blocks.data()).unwrap();
        let [raw, in_place] = [(); 2].map(|()| Buffer::new(blocks.data(), r#type, &[k, n]));
        let mut repacked = Repacked { tensor: raw.1, exceeds_f16: true };
        // SAFETY: each buffer has the values that the call describes.
        unsafe {
            assert_eq!(qgemm_repack(in_place.tensor(), null_mut(), stream()), Status::INVALID);
            assert_eq!(qgemm_repack(in_place.tensor(), &mut repacked, stream()), Status::OK);
            assert!(in_place.0 != raw.0 && !repacked.exceeds_f16);
            let copy = Buffer::floats(&vec![f32::NAN; values.len()], &[k, n]);
            copy.holds(qgemm_copy(raw.tensor(), copy.tensor(), stream()), &values);
            for m in [1, 40] {
                let tokens = &tokens[..(m * k) as usize];
                let (x, expected) =
                    (Buffer::floats(tokens, &[k, m]), products(tokens, &values, k as usize));
                let [y, z] =
                    [(); 2].map(|()| Buffer::floats(&vec![f32::NAN; expected.len()], &[n, m]));
                let (x, none) = (x.tensor(), Activation::NONE);
                y.holds(
                    qgemm_matmul(x, raw.tensor(), None, none, None, None, y.tensor(), stream()),
                    &expected,
                );
                z.holds(
                    qgemm_matmul_repacked(
                        x,
                        Some(&repacked),
                        None,
                        none,
                        None,
                        None,
                        z.tensor(),
                        stream(),
                    ),
                    &expected,
                );
            }
        }
    }
}

#[test]
fn floats_multiply() {
    let (x, w) = ([1.0, 2.0, 3.0, 4.0], [1.0, -2.0, 0.5, 0.0, 4.0, 8.0]);
    let (a, c, expected) =
        (Buffer::floats(&x, &[2, 2]), Buffer::floats(&[0.0; 6], &[3, 2]), products(&x, &w, 2));
    let b = Buffer::floats(&w, &[2, 3]);
    let [halves, brain] =
        [w.map(|w| f16::from_f32(w).to_bits()), w.map(|w| (w.to_bits() >> 16) as u16)]
            .map(|bits| Buffer::bytes(cast_slice(&bits)));
    let [bias, gate] = [Buffer::floats(&[1.0, 2.0, 3.0], &[3]), Buffer::floats(&[2.0; 6], &[3, 2])];
    // SAFETY: each buffer has the values that the call describes.
    unsafe {
        c.holds(qgemm_gemm_fp32(a.at(), b.at(), c.at(), 2, 3, 2, stream()), &expected);
        c.holds(qgemm_gemm_fp16_fp32(a.at(), halves.at(), c.at(), 2, 3, 2, stream()), &expected);
        c.holds(qgemm_gemm_bf16_fp32(a.at(), brain.at(), c.at(), 2, 3, 2, stream()), &expected);
        let y = c.tensor();
        let status = qgemm_matmul(
            a.tensor(),
            b.tensor(),
            bias.tensor(),
            Activation::RELU,
            gate.tensor(),
            y,
            y,
            stream(),
        );
        c.holds(status, &[-3.0, 5.5, 66.0, -5.0, 8.5, 138.0]);
    }
}

#[test]
fn float_activations_keep_their_range_and_their_nans() {
    let blocks = reference::quantize(DType::Q8_0, &[127.0; 32]).unwrap();
    let (w, y) = (Buffer::new(&blocks, Type::Q8_0, &[32]), Buffer::floats(&[0.0], &[1]));
    let multiply = |x: &[f32]| {
        let (x, w, y) = (Buffer::floats(x, &[32]), w.tensor(), y.tensor());
        // SAFETY: each tensor describes its buffer.
        unsafe { qgemm_matmul(x.tensor(), w, None, Activation::NONE, None, None, y, stream()) }
    };
    for size in [3e-6, 1e7] {
        y.holds(multiply(&[size; 32]), &[size * 127.0 * 32.0]);
    }
    assert_eq!(multiply(&[[1.0, f32::NAN]; 16].concat()), Status::OK);
    assert!(cast_slice::<_, f32>(&y.0)[0].is_nan());
}

#[test]
fn operators_work_value_by_value() {
    let [xs, rows, ys] = [
        Buffer::floats(&[1.0, -1.0, 3.0, 5.0], &[2, 2]),
        Buffer::floats(&[2.0, -4.0], &[2]),
        Buffer::floats(&[0.0; 4], &[2, 2]),
    ];
    let (x, row, y) = (xs.tensor(), rows.tensor(), ys.tensor());
    let transposed = Tensor { nb: [8, 4, 16, 16], ..xs.1 };
    // SAFETY: each tensor describes its buffer.
    unsafe {
        ys.holds(qgemm_add(x, row, y, stream()), &[3.0, -5.0, 5.0, 1.0]);
        ys.holds(qgemm_mul(x, row, y, stream()), &[2.0, 4.0, 6.0, -20.0]);
        ys.holds(qgemm_scale(x, 2.0, 1.0, y, stream()), &[3.0, -1.0, 7.0, 11.0]);
        ys.holds(qgemm_activate(Activation::RELU, x, row, y, stream()), &[3.0, 0.0, 5.0, 1.0]);
        ys.holds(
            qgemm_activate(Activation::SILU, x, None, y, stream()),
            &[0.731_058_6, -0.268_941_4],
        );
        ys.holds(
            qgemm_activate(Activation::GELU, x, None, y, stream()),
            &[0.841_344_7, -0.158_655_3],
        );
        ys.holds(
            qgemm_activate_gated(Activation::RELU, x, row, y, stream()),
            &[2.0, 0.0, 6.0, -20.0],
        );
        ys.holds(qgemm_copy(Some(&transposed), y, stream()), &[1.0, 3.0, -1.0, 5.0]);
    }
}

#[test]
fn operators_work_row_by_row() {
    let [xs, gains, ys, sums] = [
        Buffer::floats(&[1.0, -1.0, 7.0, 1.0], &[2, 2]),
        Buffer::floats(&[2.0, 3.0], &[2]),
        Buffer::floats(&[0.0; 4], &[2, 2]),
        Buffer::floats(&[0.0; 4], &[2, 2]),
    ];
    let (x, gain, y, sum) = (xs.tensor(), gains.tensor(), ys.tensor(), sums.tensor());
    let swap = Buffer::new(&[1_i32, 0], Type::I32, &[2]);
    // SAFETY: each tensor describes its buffer.
    unsafe {
        ys.holds(qgemm_get_rows(x, swap.tensor(), y, stream()), &[7.0, 1.0, 1.0, -1.0]);
        sums.holds(qgemm_set_rows(y, swap.tensor(), sum, stream()), &[1.0, -1.0, 7.0, 1.0]);
        ys.holds(qgemm_add_positions(y, x, swap.tensor(), y, stream()), &[14.0, 2.0, 2.0, -2.0]);
        ys.holds(qgemm_rms_norm(x, 0.0, gain, None, y, stream()), &[2.0, -3.0, 2.8, 0.6]);
        ys.holds(qgemm_layer_norm(x, 0.0, None, gain, y, stream()), &[3.0, 2.0, 3.0, 2.0]);
        ys.holds(
            qgemm_add_rms_norm(x, x, 0.0, None, None, sum, y, stream()),
            &[1.0, -1.0, 1.4, 0.2],
        );
        sums.holds(
            qgemm_add_layer_norm(x, y, 0.0, None, None, sum, y, stream()),
            &[2.0, -2.0, 8.4, 1.2],
        );
        ys.holds(Status::OK, &[1.0, -1.0, 1.0, -1.0]);
        let ln_2 = std::f32::consts::LN_2;
        ys.holds(
            qgemm_softmax(x, ln_2, None, 0.0, None, y, stream()),
            &[0.8, 0.2, 64.0 / 65.0, 1.0 / 65.0],
        );
    }
}

#[test]
fn a_stray_index_is_invalid_and_the_last_of_a_repeated_one_wins() {
    let [xs, tables] = [[1.0, 2.0], [0.0; 2]].map(|values| Buffer::floats(&values, &[1, 2]));
    let [twice, stray] = [[1, 1], [0, 2]].map(|indices| Buffer::new(&indices, Type::I32, &[2]));
    let (x, table) = (xs.tensor(), tables.tensor());
    // SAFETY: each tensor describes its buffer.
    unsafe {
        tables.holds(qgemm_set_rows(x, twice.tensor(), table, stream()), &[0.0, 2.0]);
        assert_eq!(qgemm_set_rows(x, stray.tensor(), table, stream()), Status::INVALID);
        assert_eq!(qgemm_get_rows(table, stray.tensor(), x, stream()), Status::INVALID);
        assert_eq!(last_error(), "an op was to read row 2 of a table of 2 rows");
        tables.holds(qgemm_synchronize(stream()), &[1.0, 2.0]);
    }
}

#[test]
fn heads_turn_and_attend() {
    let (x, y) = (Buffer::floats(&[1.0, 0.0, 0.0, 0.0], &[4]), Buffer::floats(&[0.0; 4], &[4]));
    let position = Buffer::new(&[2_i32], Type::I32, &[1]);
    let options = RopeOptions {
        n_dims: 4,
        neox: true,
        freq_base: 1e4,
        freq_scale: 0.5,
        attn_factor: 3.0,
        ext_factor: 0.0,
        n_ctx_orig: 0,
        beta_fast: 0.0,
        beta_slow: 0.0,
    };
    let (q, out) = (Buffer::floats(&[0.0; 4], &[2, 2]), Buffer::floats(&[0.0; 4], &[2, 1, 2]));
    let cache = Buffer::new(&[1.0, 2.0, 3.0, 6.0].map(f16::from_f32), Type::F16, &[2, 2]);
    // SAFETY: each tensor describes its buffer.
    unsafe {
        let status =
            qgemm_rope(x.tensor(), position.tensor(), None, Some(&options), y.tensor(), stream());
        y.holds(status, &[3.0 * 1_f32.cos(), 0.0, 3.0 * 1_f32.sin(), 0.0]);
        let (q, kv, y) = (q.tensor(), cache.tensor(), out.tensor());
        for (causal, expected) in [(true, [1.0, 2.0, 2.0, 4.0]), (false, [2.0, 4.0, 2.0, 4.0])] {
            out.holds(
                qgemm_attention(q, kv, kv, 1.0, causal, None, None, 0.0, 0.0, None, y, stream()),
                &expected,
            );
        }
    }
}

#[test]
fn mistakes_have_a_status_and_a_text() {
    let [a, b, c] = [(); 3].map(|()| Buffer::floats(&[0.0; 64], &[64]));
    let fails = |status, expected, text: &str| {
        assert_eq!(status, expected, "{text}");
        assert!(last_error().contains(text), "{}", last_error());
    };
    let (odd_type, folded) =
        (Tensor { r#type: Type(99), ..a.1 }, Tensor { ne: [8, 8, 1, 1], nb: [4; 4], ..a.1 });
    // SAFETY: each call is refused, or has nothing to do.
    unsafe {
        fails(
            qgemm_gemm_fp32(null(), b.at(), c.at(), 1, 1, 1, stream()),
            Status::INVALID,
            "A is NULL",
        );
        fails(
            qgemm_gemm_fp32(a.at(), b.at(), c.at(), -1, 1, 1, stream()),
            Status::SHAPE,
            "negative",
        );
        fails(
            qgemm_gemm_fp32(a.at(), b.at(), a.at(), 1, 1, 8, stream()),
            Status::INVALID,
            "overlaps x",
        );
        fails(
            qgemm_gemm_q4_0_q8_1(a.at(), b.at(), c.at(), 1, 1, 33, stream()),
            Status::SHAPE,
            "not whole",
        );
        fails(
            qgemm_dequantize_q4_0(a.at::<u8>().add(1).cast(), c.at(), 32, stream()),
            Status::SHAPE,
            "aligned",
        );
        fails(qgemm_copy(None, c.tensor(), stream()), Status::INVALID, "x is NULL");
        fails(qgemm_copy(Some(&odd_type), c.tensor(), stream()), Status::UNSUPPORTED, "type 99");
        fails(qgemm_copy(Some(&folded), c.tensor(), stream()), Status::SHAPE, "runs into itself");
        fails(
            qgemm_activate(Activation(9), a.tensor(), None, c.tensor(), stream()),
            Status::INVALID,
            "9 is no",
        );
        assert_eq!(qgemm_gemm_fp32(null(), b.at(), null_mut(), 0, 8, 8, stream()), Status::OK);
    }
    assert_eq!(qgemm_release(stream()), Status::OK);
}
