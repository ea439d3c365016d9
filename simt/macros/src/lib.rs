//! The `#[kernel]` attribute. Use it through `simt`, which documents it.

mod expand;
mod options;

use proc_macro::TokenStream;
use syn::{ItemFn, parse_macro_input};

/// Turns a function into a PTX entry point, a simulator entry point and a typed handle.
#[proc_macro_attribute]
pub fn kernel(options: TokenStream, function: TokenStream) -> TokenStream {
    let options = parse_macro_input!(options as options::Options);
    let function = parse_macro_input!(function as ItemFn);
    expand::kernel(&options, &function).unwrap_or_else(syn::Error::into_compile_error).into()
}
