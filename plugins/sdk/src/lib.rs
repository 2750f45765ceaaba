//! Makes plain Rust functions callable from Lakewarden's `CREATE FUNCTION … LANGUAGE WASM`.
//!
//! ```
//! pub fn initials(name: &str) -> String {
//!     name.split_whitespace().filter_map(|word| word.chars().next()).collect()
//! }
//!
//! lakewarden_function::export!(initials(name));
//! ```
//!
//! Build the crate as a `cdylib` for `wasm32-unknown-unknown`.
//!
//! | SQL | Parameter | Result |
//! | --- | --- | --- |
//! | `BOOLEAN`, `INT`, `BIGINT`, `DOUBLE` | `bool`, `i32`, `i64`, `f64` | The same |
//! | `DATE` | [`Date`] | [`Date`] |
//! | `STRING` | `&str` | `String`, `&str` |
//! | `BINARY` | `&[u8]` | `Vec<u8>`, `&[u8]` |
//!
//! Any of them can be wrapped in `Option`, for NULL. When a parameter that is not gets a NULL, the result is NULL and
//! the function is not called. A panic fails the statement.

#[doc(hidden)]
pub mod batch;
#[doc(hidden)]
pub mod values;

/// Days since 1970-01-01.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(pub i32);

/// Exports functions under their own names. List each with names for its parameters: `export!(f(a, b), g(c))`.
#[macro_export]
macro_rules! export {
    ($($function:ident($($parameter:ident),*)),+ $(,)?) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("lw_call_", stringify!($function)))]
            #[allow(unsafe_code, reason = "the host passes a batch as an address")]
            unsafe extern "C" fn lw_call(batch: *const u32) -> *const u32 {
                let (rows, columns) = unsafe { $crate::batch::read(batch) };
                let [$($parameter),*] = columns.as_slice() else { return ::std::ptr::null() };
                $crate::batch::respond(rows, |row| {
                    let arguments = ($($crate::values::Parameter::read($parameter, row)?,)*);
                    Ok(match arguments {
                        ($(Some($parameter),)*) => Some($function($($parameter),*)),
                        #[allow(unreachable_patterns, reason = "a function may have no parameter")]
                        _ => None,
                    })
                })
            }
        };
    )+};
}
