//! `#[derive(Data)]`. Use it through the `partita` crate, which documents it.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{DeriveInput, Index, Type, parse_quote, spanned::Spanned};

/// Lets a struct be sent. Each field must be `Data`, or an array or a tuple of such.
#[proc_macro_derive(Data)]
pub fn derive_data(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    syn::parse(input).and_then(expand).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn expand(DeriveInput { ident: name, mut generics, data, .. }: DeriveInput) -> syn::Result<TokenStream> {
    let syn::Data::Struct(syn::DataStruct { fields, .. }) = data else {
        let reason = "only a struct can derive `Data`, because a peer's bytes may be no valid variant; \
                      send a number instead, or use `send_serialized`";
        return Err(syn::Error::new(name.span(), reason));
    };
    let (mut checks, mut shapes) = (Vec::new(), Vec::new());
    for (index, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
        // Each field has a trait of its own, so that the compiler's error can name the field.
        let check = format_ident!("PartitaField{index}");
        let message =
            format!("the field `{}` of `{name}` cannot be sent: `{{Self}}` is not plain data", quote!(#member));
        checks.push(quote! {
            #[allow(dead_code)]
            #[diagnostic::on_unimplemented(
                message = #message,
                label = "this type holds a pointer, has invalid values, or lacks `#[derive(Data)]`",
                note = "in place of `bool`, `char` or an enum use an integer; for anything else use `send_serialized`"
            )]
            trait #check {
                const SHAPE: ::partita::Shape;
            }
            #[diagnostic::do_not_recommend]
            impl<T: ::partita::Data> #check for T {
                const SHAPE: ::partita::Shape = <T as ::partita::Data>::SHAPE;
            }
        });
        let shape = shape_of(&field.ty, &check);
        shapes.push(quote!((::core::mem::offset_of!(Self, #member), #shape)));
    }
    generics.type_params_mut().for_each(|parameter| parameter.bounds.push(parse_quote!(::partita::Data)));
    let (parameters, arguments, conditions) = generics.split_for_impl();
    // It is sound because the shape lists every field where the compiler has put it, and any bytes make each of them.
    Ok(quote! {
        const _: () = {
            #(#checks)*
            #[automatically_derived]
            unsafe impl #parameters ::partita::Data for #name #arguments #conditions {
                const SHAPE: ::partita::Shape = ::partita::Shape::fields::<Self>(const { &[#(#shapes),*] });
            }
        };
    })
}

/// Tuples, and arrays of derived types, cannot implement `Data` beside all that is `Pod`. So they are taken apart here.
fn shape_of(kind: &Type, check: &syn::Ident) -> TokenStream {
    match kind {
        Type::Group(inner) => shape_of(&inner.elem, check),
        Type::Paren(inner) => shape_of(&inner.elem, check),
        Type::Array(syn::TypeArray { elem, len, .. }) => {
            let element = shape_of(elem, check);
            quote!(::partita::Shape::array(const { &#element }, #len))
        }
        Type::Tuple(tuple) => {
            let indices = (0..tuple.elems.len()).map(Index::from);
            let shapes = tuple.elems.iter().map(|element| shape_of(element, check));
            quote!(::partita::Shape::fields::<#kind>(const { &[#((::core::mem::offset_of!(#kind, #indices), #shapes)),*] }))
        }
        _ => quote_spanned!(kind.span()=> <#kind as #check>::SHAPE),
    }
}
