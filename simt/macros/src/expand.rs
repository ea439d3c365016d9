//! The code that `#[kernel]` writes.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::{Error, FnArg, GenericParam, Ident, ItemFn, Path, ReturnType, Type, parse_quote};

use crate::options::{List, Options};

/// The variants of `simt::Tier`, and their names. The builder passes the highest that it builds as `simt_tier`.
const TIERS: [(&str, &str); 3] = [("Sm75", "sm_75"), ("Sm80", "sm_80"), ("Sm90a", "sm_90a")];

pub fn kernel(options: &Options, function: &ItemFn) -> syn::Result<TokenStream> {
    if let ReturnType::Type(_, returned) = &function.sig.output {
        let advice = "a kernel returns nothing: store its results through a `GlobalMut`";
        return Err(Error::new_spanned(returned, advice));
    }
    let kernel = Kernel::new(options, function)?;
    let (gpu, host) = (kernel.for_gpu(), kernel.for_host());
    Ok(quote!(#gpu #host))
}

/// One choice of generic arguments.
#[derive(Clone)]
struct Instance {
    /// The pieces of the entry point's name, for `concat!`.
    name: Vec<TokenStream>,
    arguments: Vec<TokenStream>,
}

struct Kernel<'a> {
    function: &'a ItemFn,
    generics: Vec<&'a Ident>,
    parameters: Vec<Ident>,
    types: Vec<&'a Type>,
    /// With a `shared_list`, these are templates in `$label` and `$ty`.
    instances: Vec<Instance>,
    shared_list: Option<&'a Path>,
    max_threads: TokenStream,
    min_blocks: TokenStream,
    tier: Ident,
}

impl<'a> Kernel<'a> {
    fn new(options: &'a Options, function: &'a ItemFn) -> syn::Result<Self> {
        let signature = &function.sig;
        let types = signature.inputs.iter().map(|input| match input {
            FnArg::Typed(parameter) => Ok(&*parameter.ty),
            FnArg::Receiver(_) => Err(Error::new_spanned(input, "a kernel is no method")),
        });
        let generics = signature.generics.params.iter().map(|parameter| match parameter {
            GenericParam::Type(parameter) => Ok(&parameter.ident),
            GenericParam::Const(parameter) => Ok(&parameter.ident),
            GenericParam::Lifetime(_) => {
                Err(Error::new_spanned(parameter, "a kernel can't borrow"))
            }
        });
        let name = signature.ident.to_string();
        let mut kernel = Self {
            function,
            generics: generics.collect::<syn::Result<_>>()?,
            parameters: (0..signature.inputs.len()).map(|i| format_ident!("argument{i}")).collect(),
            types: types.collect::<syn::Result<_>>()?,
            instances: vec![Instance { name: vec![quote!(#name)], arguments: vec![] }],
            shared_list: None,
            tier: options.tier.clone().unwrap_or(format_ident!("Sm75")),
            max_threads: options
                .max_threads
                .as_ref()
                .map_or(quote!(1024), ToTokens::to_token_stream),
            min_blocks: options.min_blocks.as_ref().map_or(quote!(1), ToTokens::to_token_stream),
        };
        for generic in kernel.generics.clone() {
            let Some((_, list)) = options.lists.iter().find(|(name, _)| name == generic) else {
                let advice =
                    format!("list the instances to compile: `#[kernel({generic} in […])]`");
                return Err(Error::new(generic.span(), advice));
            };
            kernel.multiply_instances(list)?;
        }
        Ok(kernel)
    }

    /// Combines each instance so far with each choice of the next generic argument.
    fn multiply_instances(&mut self, list: &'a List) -> syn::Result<()> {
        let choices = match list {
            List::Written(items) => {
                items.iter().map(|item| (label(item).to_token_stream(), quote!(#item))).collect()
            }
            List::Macro(path) if self.shared_list.replace(path).is_some() => {
                return Err(Error::new_spanned(path, "only one list can come from a macro"));
            }
            List::Macro(_) => vec![(quote!(stringify!($label)), quote!($ty))],
        };
        let extend = |instance: &Instance, (label, argument): &(TokenStream, TokenStream)| {
            let mut instance = instance.clone();
            instance.name.extend([quote!("_"), label.clone()]);
            instance.arguments.push(argument.clone());
            instance
        };
        let so_far = std::mem::take(&mut self.instances);
        for instance in &so_far {
            self.instances.extend(choices.iter().map(|choice| extend(instance, choice)));
        }
        Ok(())
    }

    /// Repeats `code` for every instance, given its name and its generic arguments.
    fn for_each_instance(
        &self,
        code: impl Fn(TokenStream, TokenStream) -> TokenStream,
    ) -> TokenStream {
        let each = self.instances.iter().map(|Instance { name, arguments }| {
            code(quote!(concat!(#(#name),*)), quote!(<#(#arguments),*>))
        });
        let all = quote!(#(#each)*);
        match self.shared_list {
            None => all,
            Some(list) => quote! {
                macro_rules! instantiate { ([$($label:ident: $ty:ty),*]) => { $(#all)* }; }
                #list!(instantiate!());
            },
        }
    }

    /// The function itself, and a PTX entry point for each instance.
    fn for_gpu(&self) -> TokenStream {
        let Self { function, parameters, types, max_threads, min_blocks, .. } = self;
        let (name, tier) = (&function.sig.ident, &self.tier);
        let min_blocks = TIERS.map(|(variant, _)| on_tier(min_blocks.clone(), variant));
        let lacks_it =
            TIERS.iter().take_while(|(variant, _)| self.tier != variant).map(|(_, name)| name);
        // In a build for lower tiers alone, the entry points are checked, but nothing exports or compiles them.
        let has_it = quote!(not(any(#(simt_tier = #lacks_it),*)));
        let generics = &function.sig.generics;
        let (declared, used, bounds) = generics.split_for_impl();
        let entries = self.for_each_instance(|entry, arguments| {
            // An entry point can't be generic, so each generic parameter becomes an alias.
            let aliases = generics.params.iter().map(|parameter| match parameter {
                GenericParam::Type(syn::TypeParam { ident, .. }) => {
                    quote!(#[allow(dead_code)] type #ident = <Instance #arguments as Arguments>::#ident;)
                }
                _ => quote!(),
            });
            quote! {
                const _: () = {
                    #(#aliases)*
                    #[cfg_attr(#has_it, unsafe(export_name = #entry))]
                    #[allow(improper_ctypes_definitions, clippy::too_many_arguments)]
                    extern "ptx-kernel" fn entry(#(#parameters: #types),*) {
                        ::simt::generated::declare_launch_bounds::<Instance #arguments>();
                        #name::#arguments(#(#parameters),*);
                    }
                };
            }
        });
        let type_parameters: Vec<_> =
            generics.type_params().map(|parameter| &parameter.ident).collect();
        quote! {
            #[cfg(target_arch = "nvptx64")]
            #[inline(always)]
            #function

            #[cfg(target_arch = "nvptx64")]
            #[allow(dead_code)]
            const _: () = {
                struct Instance #declared (::core::marker::PhantomData<(#(#type_parameters,)*)>) #bounds;
                trait Arguments { #(type #type_parameters;)* }
                impl #declared Arguments for Instance #used #bounds {
                    #(type #type_parameters = #type_parameters;)*
                }
                impl #declared ::simt::generated::LaunchBounds for Instance #used #bounds {
                    const LOWEST_TIER: ::simt::Tier = ::simt::Tier::#tier;
                    const MAX_THREADS: u32 = #max_threads;
                    const MIN_BLOCKS: [u32; 3] = [#(#min_blocks),*];
                }
                #entries
            };
        }
    }

    /// A function of the same name that returns the handle, with the kernel's body inside.
    fn for_host(&self) -> TokenStream {
        let Self { function, generics, parameters, types, max_threads, min_blocks, tier, .. } =
            self;
        let ItemFn { attrs, vis, sig, block, .. } = function;
        let name = &sig.ident;
        let mut handle = sig.generics.clone();
        handle.type_params_mut().for_each(|parameter| parameter.bounds.push(parse_quote!('static)));
        let (declared, _, bounds) = handle.split_for_impl();
        let this = quote!(#name::<#(#generics),*>);
        // Each instance of a function has a type of its own, so these comparisons fold away.
        let find_entry = self.for_each_instance(|entry, arguments| {
            quote! {
                if ::core::any::Any::type_id(&#this) == ::core::any::Any::type_id(&#name::#arguments) {
                    // As a static, the instance is compiled once, in this crate, and not in each that launches it.
                    static RUN: unsafe fn(*const ()) = run_simulated_thread::#arguments;
                    return ::simt::generated::kernel(#entry, module_path!(), &crate::PTX, #max_threads, ::simt::Tier::#tier, RUN);
                }
            }
        });
        let missing = format!("this instance of `{name}` is not listed in its #[kernel] attribute");
        quote! {
            #[cfg(not(target_arch = "nvptx64"))]
            #(#attrs)*
            #[allow(clippy::type_complexity)]
            #vis fn #name #declared () -> ::simt::Kernel<(#(#types,)*)> #bounds {
                #sig #block
                let _only_for_the_gpu = || -> u32 { #min_blocks };
                unsafe fn run_simulated_thread #declared (arguments: *const ()) #bounds {
                    // SAFETY: the handle is launched only with a tuple of its parameters' types.
                    let (#(#parameters,)*) = unsafe { *arguments.cast::<(#(#types,)*)>() };
                    #this(#(#parameters),*);
                }
                #find_entry
                panic!(#missing)
            }
        }
    }
}

/// `expression` with each `tier()` in it as a constant, the `variant` of `simt::Tier`.
fn on_tier(expression: TokenStream, variant: &str) -> TokenStream {
    let mut tokens = Vec::new();
    for token in expression {
        let TokenTree::Group(group) = token else {
            tokens.push(token);
            continue;
        };
        let is_call = group.delimiter() == Delimiter::Parenthesis && group.stream().is_empty();
        match path_to_tier(&tokens).filter(|_| is_call) {
            Some(start) => {
                // Naming the function keeps its import in use.
                let (path, variant) = (tokens.split_off(start), format_ident!("{variant}"));
                tokens.extend(quote!(({ let _ = #(#path)*; ::simt::Tier::#variant })));
            }
            None => {
                tokens.push(Group::new(group.delimiter(), on_tier(group.stream(), variant)).into())
            }
        }
    }
    TokenStream::from_iter(tokens)
}

/// Where the path to `simt::tier` starts that `tokens` end with, if they do.
fn path_to_tier(tokens: &[TokenTree]) -> Option<usize> {
    let words = Vec::from_iter(tokens.iter().map(ToString::to_string));
    let paths = [&[":", ":", "simt", ":", ":", "tier"][..], &["simt", ":", ":", "tier"], &["tier"]];
    let start_of = |path: &[&str]| {
        words.len().checked_sub(path.len()).filter(|&start| words[start..] == *path)
    };
    let start = paths.into_iter().find_map(start_of)?;
    let is_another = start > 0 && [".", ":"].contains(&words[start - 1].as_str());
    (!is_another).then_some(start)
}

/// A generic argument as it appears in an entry point's name: `Tiled` gives `tiled`.
fn label(argument: &impl ToTokens) -> String {
    let written = argument.to_token_stream().to_string().to_lowercase();
    written.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').collect()
}
