//! Example functions for `CREATE FUNCTION … LANGUAGE WASM`.

mod checksums;
mod token;

pub use checksums::{is_iban, is_luhn};
pub use token::token;

lakewarden_function::export!(token(value, key), is_luhn(number), is_iban(account));
