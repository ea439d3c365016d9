//! `#[kernel]` and `#[derive(Parameter)]`. Use them through `simt`, which documents them.

mod expand;
mod options;
mod parameter;

use proc_macro::TokenStream;
use syn::{ItemFn, ItemStruct, parse_macro_input};

/// Turns a function into a PTX entry point, a simulator entry point and a typed handle.
#[proc_macro_attribute]
pub fn kernel(options: TokenStream, function: TokenStream) -> TokenStream {
    let options = parse_macro_input!(options as options::Options);
    let function = parse_macro_input!(function as ItemFn);
    expand::kernel(&options, &function).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lays a struct out, on the host, as the GPU will read it.
#[proc_macro_derive(Parameter)]
pub fn parameter(item: TokenStream) -> TokenStream {
    let item = parse_macro_input!(item as ItemStruct);
    parameter::derive(&item).unwrap_or_else(syn::Error::into_compile_error).into()
}
