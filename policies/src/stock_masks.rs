//! The masks in `system.masks`. They fit a column of any type, so that one policy covers a tag.

use crate::restrictions::folded_body;
use crate::sql::Identity;
use crate::*;

/// A function whose one parameter is `value`.
pub struct StockMask {
    pub name: &'static str,
    pub comment: &'static str,
    /// By type. A value of any other type becomes NULL.
    bodies: &'static [(&'static str, &'static str)],
}

impl StockMask {
    pub const SCHEMA: &str = "masks";

    pub const ALL: [Self; 5] = [
        Self { name: "nullify", comment: "NULL", bodies: &[] },
        Self { name: "redact", comment: "*** for a string, and NULL for other types", bodies: &[("string", "'***'")] },
        Self {
            name: "last_four",
            comment: "The last 4 characters of a string that has 8 or more, and NULL for other types",
            bodies: &[("string", "CASE WHEN length(value) >= 8 THEN concat('***', right(value, 4)) ELSE '***' END")],
        },
        Self {
            name: "email_domain",
            comment: "The domain of a string that is one e-mail address, and NULL for other types",
            bodies: &[(
                "string",
                "CASE WHEN value RLIKE '^[^@ ]+@[A-Za-z0-9.-]+$' THEN concat('***@', split_part(value, '@', 2)) ELSE '***' END",
            )],
        },
        Self {
            name: "year_only",
            comment: "The start of the year of a date or timestamp, and NULL for other types",
            bodies: &[("date", "trunc(value, 'YEAR')"), ("timestamp", "date_trunc('YEAR', value)")],
        },
    ];

    pub fn named(function: &FullName) -> Option<&'static Self> {
        match function.0.as_slice() {
            [catalog, schema, name] if catalog.as_str() == "system" && schema.as_str() == Self::SCHEMA => {
                Self::ALL.iter().find(|mask| mask.name == name.as_str())
            }
            _ => None,
        }
    }

    fn body(&self, data_type: &str) -> Option<&'static str> {
        self.bodies.iter().find(|(known, _)| *known == data_type).map(|(_, body)| *body)
    }

    /// As the catalog holds it, which is the form for strings.
    pub fn function(&self) -> Function {
        let mut function = Function { returns: "string".to_owned(), ..Function::default() };
        function.parameters.push(Parameter::new(Name::built_in("value"), "string"));
        function.body.schema = FullName(vec![Name::built_in("system"), Name::built_in(Self::SCHEMA)]);
        self.body("string").unwrap_or("CAST(NULL AS STRING)").clone_into(&mut function.body.text);
        function
    }

    /// Turns a stock mask of this column into the expression for its type. Any other restriction stays as it is.
    pub fn fit(restriction: Restriction, masked: Option<&Column>, caller: &Identity) -> Result<Restriction> {
        let stock = restriction.function.as_ref().and_then(|function| Self::named(function.full_name()));
        let Some((stock, column)) = stock.zip(masked) else { return Ok(restriction) };
        let (body, mut bindings) = (stock.body(&column.data_type), restriction.bindings);
        bindings.truncate(usize::from(body.is_some()));
        bindings.iter_mut().for_each(|binding| binding.parameter.data_type.clone_from(&column.data_type));
        Ok(Restriction {
            function: None,
            expression: folded_body(body.unwrap_or("NULL"), caller)?,
            bindings,
            ..restriction
        })
    }
}
