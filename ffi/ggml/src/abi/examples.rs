//! Finding out where a ggml keeps each op's sources and parameters, which changes between releases.
//!
//! ggml's own functions build an example of the op, with everything set that we read. If anything is then
//! not where we read it, the op is declined. A function that a release lacks is left out of the example, and
//! so a node that uses that place for something else is declined too.

use std::ptr::null;

use libloading::os::unix::Library;
use qgemm::DType::{self, F16, F32, I32, I64};

use super::layout::{PREC_F32, PREC_Q8, ROPE_TYPE_NEOX, Tensor};
use super::library::{Ggml, Handle};

type Node = *const Tensor;

/// The places in an op's nodes whose meaning is known.
#[derive(Clone, Copy, Default)]
pub struct Understood {
    sources: [bool; 10],
    parameters: [bool; 16],
}

impl Understood {
    /// Whether `node` has nothing in any other place.
    pub fn covers(&self, node: &Tensor) -> bool {
        node.src.iter().zip(self.sources).all(|(source, is_known)| is_known || source.is_null())
            && node
                .op_params
                .iter()
                .zip(self.parameters)
                .all(|(&value, is_known)| is_known || value == 0)
    }
}

/// Makes the examples of one op.
pub struct Examples<'a> {
    ggml: &'a Ggml,
    library: &'a Library,
    context: Handle,
    name: &'a str,
    understood: Understood,
}

/// Calls the `ggml_` function of this name, whose signature follows from the arguments, if there is one.
macro_rules! call {
    ($examples:ident, $name:ident($($argument:expr),*) -> $returned:ty) => {{
        type Returned = $returned;
        let name = concat!("ggml_", stringify!($name));
        // SAFETY: no release has given a function of these names other arguments.
        let function = unsafe { $examples.library.get::<unsafe extern "C" fn($(call!(@type $argument)),*) -> Returned>(name) };
        // SAFETY: as above, and the context has room for the result.
        function.ok().map(|function| unsafe { function($($argument),*) })
    }};
    (@type $argument:expr) => { _ };
}

/// Has ggml make a node.
macro_rules! make {
    ($examples:ident, $name:ident($($argument:expr),*)) => {
        call!($examples, $name($examples.context $(, $argument)*) -> Node)
    };
}

fn bits(value: f32) -> i32 {
    value.to_bits().cast_signed()
}

impl<'a> Examples<'a> {
    /// What `show` finds out about the op called `name`, unless that differs from ours.
    pub fn of(
        ggml: &'a Ggml,
        library: &'a Library,
        name: &'a str,
        show: fn(&mut Examples<'_>) -> Option<()>,
    ) -> Option<Understood> {
        ggml.with_context(|context| {
            let mut examples =
                Self { ggml, library, context, name, understood: Understood::default() };
            show(&mut examples).map(|()| examples.understood)
        })
    }

    fn tensor(&self, dtype: DType, columns: i64, rows: i64) -> Node {
        // SAFETY: the context has room for it.
        unsafe { (self.ggml.new_tensor_2d)(self.context, dtype.id(), columns, rows) }
    }

    fn matrix(&self) -> Node {
        self.tensor(F32, 4, 1)
    }

    /// Fails unless `node` has these sources, these parameters by their places, and nothing else.
    fn expect(&mut self, node: Node, sources: &[Node], parameters: &[(usize, i32)]) -> Option<()> {
        // SAFETY: ggml has just made it.
        let node = unsafe { node.as_ref() }?;
        let (mut expected_sources, mut expected_parameters) = ([null(); 10], [0; 16]);
        for (place, &source) in sources.iter().enumerate() {
            expected_sources[place] = source;
            self.understood.sources[place] |= !source.is_null();
        }
        for &(place, value) in parameters {
            expected_parameters[place] = value;
            self.understood.parameters[place] = true;
        }
        let found = (self.ggml.op_of(node), node.src, node.op_params);
        (found == (self.name, expected_sources, expected_parameters)).then_some(())
    }

    /// The same for a node whose first parameter is the number of the function called `variant`.
    fn expect_variant(
        &mut self,
        node: Node,
        variant: &str,
        sources: &[Node],
        rest: &[(usize, i32)],
    ) -> Option<()> {
        // SAFETY: ggml has just made it.
        let made = unsafe { node.as_ref() }.filter(|made| self.ggml.variant_of(made) == variant)?;
        self.expect(node, sources, &[&[(0, made.op_params[0])], rest].concat())
    }

    pub fn matmul(&mut self) -> Option<()> {
        let (w, x) = (self.matrix(), self.matrix());
        let node = make!(self, mul_mat(w, x))?;
        let wide_sums = call!(self, prec_set_acc(node, PREC_F32) -> ())
            .or_else(|| call!(self, mul_mat_set_prec(node, PREC_F32) -> ()));
        let parameters = [
            wide_sums.map(|()| (0, PREC_F32)),
            call!(self, mul_mat_set_hint(node, 1_i32) -> ()).map(|()| (1, 1)),
            call!(self, prec_set_src(node, PREC_Q8, 1_i32) -> ()).map(|()| (3, PREC_Q8)),
        ];
        self.expect(node, &[w, x], &Vec::from_iter(parameters.into_iter().flatten()))
    }

    pub fn add(&mut self) -> Option<()> {
        let (x, other) = (self.matrix(), self.matrix());
        self.expect(make!(self, add(x, other))?, &[x, other], &[])
    }

    pub fn mul(&mut self) -> Option<()> {
        let (x, other) = (self.matrix(), self.matrix());
        self.expect(make!(self, mul(x, other))?, &[x, other], &[])
    }

    pub fn scale(&mut self) -> Option<()> {
        let x = self.matrix();
        self.expect(
            make!(self, scale_bias(x, 2_f32, 3_f32))?,
            &[x],
            &[(0, bits(2.0)), (1, bits(3.0))],
        )
    }

    pub fn unary(&mut self) -> Option<()> {
        let x = self.matrix();
        self.expect_variant(make!(self, silu(x))?, "SILU", &[x], &[])
    }

    pub fn gated(&mut self) -> Option<()> {
        let (x, up) = (self.matrix(), self.matrix());
        self.expect_variant(make!(self, swiglu_split(x, up))?, "SWIGLU", &[x, up], &[])?;
        self.expect_variant(make!(self, swiglu_swapped(x))?, "SWIGLU", &[x], &[(1, 1)])
    }

    pub fn dup(&mut self) -> Option<()> {
        let x = self.matrix();
        self.expect(make!(self, dup(x))?, &[x], &[])
    }

    pub fn cont(&mut self) -> Option<()> {
        let x = self.matrix();
        self.expect(make!(self, cont(x))?, &[x], &[])
    }

    pub fn copy(&mut self) -> Option<()> {
        let (from, to) = (self.matrix(), self.matrix());
        self.expect(make!(self, cpy(from, to))?, &[from, to], &[])
    }

    pub fn get_rows(&mut self) -> Option<()> {
        let (table, indices) = (self.matrix(), self.tensor(I32, 1, 1));
        self.expect(make!(self, get_rows(table, indices))?, &[table, indices], &[])
    }

    pub fn set_rows(&mut self) -> Option<()> {
        let (table, x, indices) = (self.matrix(), self.matrix(), self.tensor(I64, 1, 1));
        self.expect(make!(self, set_rows(table, x, indices))?, &[x, indices, table], &[])
    }

    pub fn layer_norm(&mut self) -> Option<()> {
        let x = self.matrix();
        self.expect(make!(self, norm(x, 2_f32))?, &[x], &[(0, bits(2.0))])
    }

    pub fn rms_norm(&mut self) -> Option<()> {
        let x = self.matrix();
        self.expect(make!(self, rms_norm(x, 2_f32))?, &[x], &[(0, bits(2.0))])
    }

    pub fn softmax(&mut self) -> Option<()> {
        let (x, mask, sinks) = (self.matrix(), self.matrix(), self.tensor(F32, 1, 1));
        let node = make!(self, soft_max_ext(x, mask, 2_f32, 3_f32))?;
        call!(self, soft_max_add_sinks(node, sinks) -> ())?;
        self.expect(node, &[x, mask, sinks], &[(0, bits(2.0)), (1, bits(3.0))])
    }

    pub fn rope(&mut self) -> Option<()> {
        let (x, positions, factors) =
            (self.tensor(F32, 16, 1), self.tensor(I32, 1, 1), self.matrix());
        // Each float is the number of its place.
        let node = make!(
            self,
            rope_ext(
                x,
                positions,
                factors,
                8_i32,
                ROPE_TYPE_NEOX,
                4_i32,
                5_f32,
                6_f32,
                7_f32,
                8_f32,
                9_f32,
                10_f32
            )
        )?;
        let mut parameters = vec![(1, 8), (2, ROPE_TYPE_NEOX), (4, 4)];
        parameters.extend((5..=10).map(|place| (place, bits(place as f32))));
        parameters.extend(call!(self, rope_set_truncate(node, false) -> ()).map(|()| (3, 1)));
        parameters.extend(call!(self, rope_set_offset(node, 6_i32) -> ()).map(|()| (15, 6)));
        self.expect(node, &[x, positions, factors], &parameters)
    }

    pub fn attention(&mut self) -> Option<()> {
        let (q, [k, v]) = (self.matrix(), [(); 2].map(|()| self.tensor(F16, 4, 1)));
        let (mask, sinks, rows) =
            (self.tensor(F16, 1, 64), self.tensor(F32, 1, 1), self.tensor(I32, 1, 1));
        let floats = [(0, bits(2.0)), (1, bits(3.0)), (2, bits(4.0))];
        if let Some(node) =
            make!(self, flash_attn_ext_rows(q, k, v, mask, rows, 2_f32, 3_f32, 4_f32))
        {
            self.expect(node, &[q, k, v, mask, null(), rows], &floats)?;
        }
        let node = make!(self, flash_attn_ext(q, k, v, mask, 2_f32, 3_f32, 4_f32))?;
        call!(self, flash_attn_ext_add_sinks(node, sinks) -> ())?;
        // Sums are f32 whatever the one says, and the other only hints at a sparse mask.
        let wide_sums = call!(self, prec_set_acc(node, PREC_F32) -> ())
            .or_else(|| call!(self, flash_attn_ext_set_prec(node, PREC_F32) -> ()));
        let mut parameters = floats.to_vec();
        parameters.extend(wide_sums.map(|()| (3, PREC_F32)));
        parameters
            .extend(call!(self, flash_attn_ext_set_n_kv_max(node, 5_i32) -> ()).map(|()| (4, 5)));
        self.expect(node, &[q, k, v, mask, sinks], &parameters)
    }
}
