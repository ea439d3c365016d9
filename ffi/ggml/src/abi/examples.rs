//! Finding out where a ggml keeps each op's sources and parameters, which changes between releases.
//!
//! ggml's own functions build an example of the op, with everything set that we read. If anything is then
//! not where we read it, the op is declined. A function that a release lacks is left out of the example, and
//! so a node that uses that place for something else is declined too.

use std::ptr::null;

use libloading::os::unix::Library;
use qgemm::DType::{self, F16, F32, I32, I64};

use super::layout::{
    OP_POOL_AVG, PREC_F32, PREC_Q8, ROPE_TYPE_MROPE, ROPE_TYPE_NEOX, SORT_ORDER_DESC, Tensor,
};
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

/// Each line is the example of an op whose sources can all be one small matrix of F32s: its name here, ggml's function with its
/// sources and its other arguments, and then the places of those among the parameters.
macro_rules! simple_examples {
    ($($name:ident = $function:ident($($source:ident),* $(; $($argument:expr),*)?) $(=> $parameters:expr)?;)*) => {$(
        pub fn $name(&mut self) -> Option<()> {
            $(let $source = self.matrix();)*
            let parameters: &[&[(usize, i32)]] = &[$(&$parameters)?];
            self.expect(make!(self, $function($($source),* $($(, $argument)*)?))?, &[$($source),*], &parameters.concat())
        }
    )*};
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

    simple_examples! {
        add = add(x, other);
        sub = sub(x, other);
        mul = mul(x, other);
        div = div(x, other);
        scale = scale_bias(x; 2_f32, 3_f32) => [(0, bits(2.0)), (1, bits(3.0))];
        sqr = sqr(x);
        sqrt = sqrt(x);
        log = log(x);
        sin = sin(x);
        cos = cos(x);
        clamp = clamp(x; 2_f32, 3_f32) => [(0, bits(2.0)), (1, bits(3.0))];
        leaky_relu = leaky_relu(x; 2_f32, false) => [(0, bits(2.0))];
        fill = fill(x; 2_f32) => [(0, bits(2.0))];
        dup = dup(x);
        cont = cont(x);
        copy = cpy(from, to);
        concat = concat(x, other; 2_i32) => [(0, 2)];
        pad = pad_ext(x; 1_i32, 2_i32, 3_i32, 4_i32, 5_i32, 6_i32, 7_i32, 8_i32) => std::array::from_fn::<_, 8, _>(|i| (i, i as i32 + 1));
        sum = sum(x);
        sum_rows = sum_rows(x);
        mean = mean(x);
        pool = pool_1d(x; OP_POOL_AVG, 4_i32, 3_i32, 2_i32) => [(0, OP_POOL_AVG), (1, 4), (2, 3), (3, 2)];
        cumsum = cumsum(x);
        layer_norm = norm(x; 2_f32) => [(0, bits(2.0))];
        rms_norm = rms_norm(x; 2_f32) => [(0, bits(2.0))];
        l2_norm = l2_norm(x; 2_f32) => [(0, bits(2.0))];
        argsort = argsort(x; SORT_ORDER_DESC) => [(0, SORT_ORDER_DESC)];
        top_k = top_k(x; 2_i32);
        argmax = argmax(x);
        convolution = ssm_conv(line, weights);
    }

    pub fn arange(&mut self) -> Option<()> {
        self.expect(
            make!(self, arange(1_f32, 8_f32, 2_f32))?,
            &[],
            &[(0, bits(1.0)), (1, bits(8.0)), (2, bits(2.0))],
        )
    }

    pub fn repeat(&mut self) -> Option<()> {
        let x = self.matrix();
        self.expect(make!(self, repeat(x, self.tensor(F32, 8, 1)))?, &[x], &[])
    }

    pub fn experts(&mut self) -> Option<()> {
        let (w, x, ids) = (self.matrix(), self.matrix(), self.tensor(I32, 1, 1));
        let node = make!(self, mul_mat_id(w, x, ids))?;
        let parameters = [
            call!(self, prec_set_acc(node, PREC_F32) -> ()).map(|()| (0, PREC_F32)),
            call!(self, prec_set_src(node, PREC_Q8, 1_i32) -> ()).map(|()| (3, PREC_Q8)),
        ];
        self.expect(node, &[w, x, ids], &Vec::from_iter(parameters.into_iter().flatten()))
    }

    pub fn add_id(&mut self) -> Option<()> {
        let (x, biases, ids) = (self.matrix(), self.matrix(), self.tensor(I32, 1, 1));
        self.expect(make!(self, add_id(x, biases, ids))?, &[x, biases, ids], &[])
    }

    /// Releases want other shapes of the scans' sources, and abort if they don't get them. Single numbers suit all.
    pub fn selective_scan(&mut self) -> Option<()> {
        let ([states, x, steps, a, b, c], slots) =
            ([(); 6].map(|()| self.tensor(F32, 1, 1)), self.tensor(I32, 1, 1));
        let (node, sources) = (
            make!(self, ssm_scan(states, x, steps, a, b, c, slots, 2_i64))?,
            [states, x, steps, a, b, c, slots],
        );
        // Older releases have no such argument, and keep one state.
        self.expect(node, &sources, &[]).or_else(|| self.expect(node, &sources, &[(0, 2)]))
    }

    pub fn delta_net(&mut self) -> Option<()> {
        let sources @ [q, k, v, decays, strengths, states] =
            [(); 6].map(|()| self.tensor(F32, 1, 1));
        self.expect(
            make!(self, gated_delta_net(q, k, v, decays, strengths, states, 2_i64))?,
            &sources,
            &[(0, 2)],
        )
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

    pub fn unary(&mut self) -> Option<()> {
        let x = self.matrix();
        // The softplus of a large number is that number.
        if let Some(node) = make!(self, xielu(x, 32_f32, 64_f32, 3_f32, 4_f32)) {
            self.expect_variant(
                node,
                "XIELU",
                &[x],
                &[(1, bits(35.0)), (2, bits(64.0)), (3, bits(3.0)), (4, bits(4.0))],
            )?;
        }
        self.expect_variant(make!(self, silu(x))?, "SILU", &[x], &[])
    }

    pub fn gated(&mut self) -> Option<()> {
        let (x, up) = (self.matrix(), self.matrix());
        self.expect_variant(make!(self, swiglu_split(x, up))?, "SWIGLU", &[x, up], &[])?;
        if let Some(node) = make!(self, swiglu_oai(x, up, 2_f32, 3_f32)) {
            self.expect_variant(node, "SWIGLU_OAI", &[x, up], &[(2, bits(2.0)), (3, bits(3.0))])?;
        }
        if let Some(node) = make!(self, swiglu_clamp(x, up, 3_f32)) {
            self.expect_variant(node, "SWIGLU_CLAMP", &[x, up], &[(3, bits(3.0))])?;
        }
        self.expect_variant(make!(self, swiglu_swapped(x))?, "SWIGLU", &[x], &[(1, 1)])
    }

    pub fn get_rows(&mut self) -> Option<()> {
        let (table, indices) = (self.matrix(), self.tensor(I32, 1, 1));
        self.expect(make!(self, get_rows(table, indices))?, &[table, indices], &[])
    }

    pub fn set_rows(&mut self) -> Option<()> {
        let (table, x, indices) = (self.matrix(), self.matrix(), self.tensor(I64, 1, 1));
        self.expect(make!(self, set_rows(table, x, indices))?, &[x, indices, table], &[])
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
        let (axes, sections) = (self.tensor(I32, 4, 1), [11_i32, 12, 13, 14]);
        if let Some(multi) = make!(
            self,
            rope_multi(
                x,
                axes,
                factors,
                8_i32,
                sections.as_ptr(),
                ROPE_TYPE_MROPE,
                4_i32,
                5_f32,
                6_f32,
                7_f32,
                8_f32,
                9_f32,
                10_f32
            )
        ) {
            let with_sections = [
                &parameters[..],
                &[(2, ROPE_TYPE_MROPE)],
                &sections.map(|place| (place as usize, place)),
            ]
            .concat();
            self.expect(multi, &[x, axes, factors], &with_sections)?;
        }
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
