#![doc = include_str!("../README.md")]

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
