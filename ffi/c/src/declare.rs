//! Macros that define what C sees, and in tests also describe it for the header.

/// Exports functions under other names, with a stream as their last parameter and a status as their result.
///
/// `[a(X), b(Y)] = inner(p: T)` exports `a(p, stream)`, which runs `inner(device, X, p)`, and `b` likewise.
macro_rules! export {
    ($($(#[doc = $doc:literal])* [$($name:ident $fixed:tt),+ $(,)?] = $inner:ident $parameters:tt;)*) => {
        $($(export!(@function $name $fixed $inner $parameters);)+)*

        #[cfg(test)]
        pub const DECLARED: &[$crate::header::Functions] = &[$($crate::header::Functions {
            doc: &[$($doc),*],
            names: &[$(stringify!($name)),+],
            parameters: export!(@parameters $parameters),
        }),*];
    };
    (@function $name:ident ($($fixed:expr),*) $inner:ident ($($parameter:ident: $type:ty),* $(,)?)) => {
        #[unsafe(no_mangle)]
        #[allow(non_snake_case, reason = "these are the customary names of a GEMM's arguments")]
        pub unsafe extern "C" fn $name(
            $($parameter: $type,)*
            stream: $crate::types::Stream,
        ) -> $crate::types::Status {
            // SAFETY: the header makes the caller vouch for the stream, and for the memory.
            unsafe { $crate::call::on(stream, |device| $inner(device, $($fixed,)* $($parameter),*)) }
        }
    };
    (@parameters ($($parameter:ident: $type:ty),* $(,)?)) => {
        &[$((<$type as $crate::header::InC>::NAME, stringify!($parameter))),*]
    };
}

/// Defines structs that C has too.
macro_rules! structs {
    ($(
        $(#[doc = $doc:literal])*
        struct $name:ident as $tag:literal { $(#[doc = $field_doc:literal] $field:ident: $type:ty,)* }
    )*) => {
        $(
            $(#[doc = $doc])*
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub struct $name { $(#[doc = $field_doc] pub $field: $type,)* }

            #[cfg(test)]
            impl $crate::header::InC for Option<&$name> {
                const NAME: &'static str = concat!("const ", $tag, " *");
            }
        )*

        #[cfg(test)]
        pub const STRUCTS: &[$crate::header::Struct] = &[$($crate::header::Struct {
            doc: &[$($doc),*],
            name: $tag,
            fields: &[$((<$type as $crate::header::InC>::NAME, stringify!($field), $field_doc)),*],
        }),*];
    };
}

/// Defines integer types with named values. Unlike with a Rust enum, C may pass any other value too.
macro_rules! enumerations {
    ($(
        $(#[doc = $doc:literal])*
        enum $name:ident as $tag:literal { $($(#[doc = $value_doc:literal])? $value:ident = $number:expr,)* }
    )*) => {
        $(
            $(#[doc = $doc])*
            #[derive(Clone, Copy, Debug, PartialEq)]
            #[repr(transparent)]
            pub struct $name(pub i32);

            #[allow(dead_code, reason = "some are only for C")]
            impl $name { $($(#[doc = $value_doc])? pub const $value: Self = Self($number);)* }

            #[cfg(test)]
            impl $crate::header::InC for $name {
                const NAME: &str = $tag;
            }
        )*

        #[cfg(test)]
        pub const ENUMERATIONS: &[$crate::header::Enumeration] = &[$($crate::header::Enumeration {
            doc: &[$($doc),*],
            name: $tag,
            values: &[$((stringify!($value), $name::$value.0, concat!("" $(, $value_doc)?))),*],
        }),*];
    };
}
