//! The code that `#[derive(Parameter)]` writes.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, Ident, ItemStruct, parse_quote};

pub fn derive(item: &ItemStruct) -> syn::Result<TokenStream> {
    let is_repr_c = |attribute: &syn::Attribute| {
        attribute.path().is_ident("repr")
            && attribute.parse_args::<Ident>().is_ok_and(|repr| repr == "C")
    };
    if !item.attrs.iter().any(is_repr_c) {
        let advice = "a parameter needs `#[repr(C)]`, so that the host knows its layout on the GPU";
        return Err(Error::new(item.ident.span(), advice));
    }
    let (name, members) = (&item.ident, item.fields.members());
    let types: Vec<_> = item.fields.iter().map(|field| &field.ty).collect();
    let mut generics = item.generics.clone();
    let predicates = &mut generics.make_where_clause().predicates;
    predicates.push(parse_quote!(Self: Copy + Send + Sync + 'static));
    for field in &types {
        predicates.push(parse_quote!(#field: ::simt::Parameter));
    }
    let (declared, used, bounds) = generics.split_for_impl();
    Ok(quote! {
        #[cfg(not(target_arch = "nvptx64"))]
        impl #declared ::simt::Parameter for #name #used #bounds {
            const ALIGNMENT: usize = {
                let mut most = 1;
                #(if <#types as ::simt::Parameter>::ALIGNMENT > most {
                    most = <#types as ::simt::Parameter>::ALIGNMENT;
                })*
                most
            };

            fn encode(&self, encoded: &mut ::simt::generated::Encoded) {
                #(encoded.push(&self.#members);)*
            }
        }
    })
}
