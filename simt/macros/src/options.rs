//! What goes between the parentheses of `#[kernel(…)]`.

use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Expr, GenericArgument, Ident, Path, Token, bracketed, token};

#[derive(Default)]
pub struct Options {
    pub max_threads: Option<Expr>,
    pub min_blocks: Option<Expr>,
    /// A variant of `simt::Tier`.
    pub tier: Option<Ident>,
    /// What each generic parameter ranges over.
    pub lists: Vec<(Ident, List)>,
}

pub enum List {
    /// `TOKENS in [1, 2, 4]`
    Written(Vec<GenericArgument>),
    /// `F in formats!`, for a list that many kernels share.
    Macro(Path),
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let mut options = Self::default();
        while !input.is_empty() {
            let name: Ident = input.parse()?;
            if input.parse::<Option<Token![in]>>()?.is_some() {
                options.lists.push((name, input.parse()?));
            } else if name == "tier" {
                input.parse::<Token![=]>()?;
                options.tier = Some(input.parse()?);
            } else {
                let bound = if name == "max_threads" {
                    &mut options.max_threads
                } else if name == "min_blocks" {
                    &mut options.min_blocks
                } else {
                    let expected = "expected `max_threads`, `min_blocks`, `tier` or `T in […]`";
                    return Err(syn::Error::new(name.span(), expected));
                };
                input.parse::<Token![=]>()?;
                *bound = Some(input.parse()?);
            }
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(options)
    }
}

impl Parse for List {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        if input.peek(token::Bracket) {
            let items;
            bracketed!(items in input);
            let items = Punctuated::<_, Token![,]>::parse_terminated(&items)?;
            return Ok(Self::Written(items.into_iter().collect()));
        }
        let path = input.call(Path::parse_mod_style)?;
        input.parse::<Token![!]>()?;
        Ok(Self::Macro(path))
    }
}
