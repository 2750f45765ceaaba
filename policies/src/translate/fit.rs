//! Checks a filter's or mask's types by their names, where there is no engine to plan it.

use super::term::Type;
use crate::*;

impl Type {
    /// It says yes in a few doubtful cases, which the engine then decides.
    fn fits(&self, to: &Self) -> bool {
        let starts = |of: &Self, name: &str| matches!(of, Self::Other(text) if text.starts_with(name));
        match (self, self.digits(), to.digits()) {
            (Self::Null, ..) => true,
            (_, Some(from), Some(room)) => from.0 <= room.0 && from.1 <= room.1,
            (_, Some((whole, fraction)), None) => {
                let digits = whole + fraction;
                *to == Self::String || (*to == Self::Double && digits <= 15) || (starts(to, "float") && digits <= 6)
            }
            (Self::Boolean | Self::Date, ..) if *to == Self::String => true,
            (Self::Date, ..) if *to == Self::Timestamp || starts(to, "timestamp") => true,
            _ => {
                self == to
                    || (starts(self, "float") && *to == Self::Double)
                    || (starts(self, "array") && starts(to, "array"))
            }
        }
    }
}

/// A mask's own column is the first of `arguments`.
pub(crate) fn require_fit(
    function: &Securable,
    arguments: impl Iterator<Item = Argument>,
    table: &Object,
    masked: Option<&Name>,
) -> Result<()> {
    let Details::Function(definition) = &function.details else { return Ok(()) };
    if masked.is_some() && StockMask::named(function.full_name()).is_some() {
        return Ok(());
    }
    let fits = |from: &str, to: &str| from.is_empty() || Type::named(from).fits(&Type::named(to));
    let (name, returns) = (function.full_name(), &definition.returns);
    for (argument, parameter) in arguments.zip(&definition.parameters) {
        if let Some(column) = argument.column().and_then(|name| table.column(name))
            && !fits(&column.data_type, &parameter.data_type)
        {
            bail!(
                InvalidPolicy,
                "The column {} is {}, which does not fit the parameter {} {} of {name}.",
                column.name,
                column.data_type,
                parameter.name,
                parameter.data_type
            );
        }
    }
    match masked.and_then(|name| table.column(name)).filter(|column| !fits(returns, &column.data_type)) {
        Some(Column { name: column, data_type, .. }) => {
            bail!(
                InvalidPolicy,
                "The mask {name} returns {returns}, which does not fit the column {column} {data_type}."
            )
        }
        None => Ok(()),
    }
}
