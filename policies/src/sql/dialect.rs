use std::any::TypeId;

use sqlparser::ast::{BinaryOperator, DataType, Expr, TimezoneInfo, TypedString, UnaryOperator, Value};
use sqlparser::dialect::{DatabricksDialect, Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::call;

/// `sqlparser`'s Databricks grammar, with `DIV` and with Spark's operator precedence.
#[derive(Debug)]
pub(super) struct Grammar;

macro_rules! supported {
    ($($feature:ident),+ $(,)?) => {
        $(fn $feature(&self) -> bool { true })+
    };
}

impl Dialect for Grammar {
    fn dialect(&self) -> TypeId {
        TypeId::of::<DatabricksDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        super::lexer::is_word_char(c)
    }

    fn is_identifier_part(&self, c: char) -> bool {
        super::lexer::is_word_char(c)
    }

    supported! {
        allow_extract_custom,
        supports_bang_not_operator,
        supports_bitwise_shift_operators,
        supports_cte_without_as,
        supports_filter_during_aggregation,
        supports_from_first_select,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_lambda_functions,
        supports_long_type_as_bigint,
        supports_map_literal_with_angle_brackets,
        supports_order_by_all,
        supports_pipe_operator,
        supports_select_item_multi_column_alias,
        supports_select_wildcard_except,
        supports_struct_literal,
        supports_table_sample_before_alias,
        supports_table_versioning,
        supports_values_as_table_factor,
        supports_window_function_null_treatment_arg,
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref().token {
            Token::StringConcat => Some(Ok(self.prec_value(Precedence::PlusMinus))),
            Token::ShiftLeft | Token::ShiftRight => Some(Ok(self.prec_value(Precedence::Xor))),
            Token::Colon if matches!(parser.peek_nth_token_ref(1).token, Token::Word(_) | Token::LBracket) => {
                Some(Ok(self.prec_value(Precedence::DoubleColon)))
            }
            _ => None,
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        use Keyword::*;
        // `sqlparser` would read `~a * b` as `~(a * b)`.
        if parser.consume_token(&Token::Tilde) {
            let operand = parser.parse_subexpr(self.prec_value(Precedence::MulDivModOp));
            return Some(
                operand.map(|operand| Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr: Box::new(operand) }),
            );
        }
        let Token::Word(word) = &parser.peek_token_ref().token else { return None };
        // `sqlparser` takes `EXISTS ((SELECT …) UNION …)` for the function `exists`.
        if word.keyword == EXISTS && parser.peek_nth_token_ref(2).token == Token::LParen {
            let subquery =
                |parser: &mut Parser| parser.expect_keyword(EXISTS).and_then(|_| parser.parse_exists_expr(false));
            return parser.maybe_parse(subquery).transpose();
        }
        match (word.keyword, &parser.peek_nth_token_ref(1).token) {
            (INTERVAL, _) => super::intervals::parse(parser),
            (TRIM | CEIL | FLOOR | OVERLAY | SUBSTR | SUBSTRING | STRUCT, Token::LParen) => {
                special_call(word.keyword, parser)
            }
            (_, Token::SingleQuotedString(text)) if word.quote_style.is_none() => {
                let literal = match word.value.as_str() {
                    "x" => Expr::value(Value::HexStringLiteral(text.clone())),
                    "timestamp_ltz" => Expr::TypedString(TypedString {
                        data_type: DataType::Timestamp(None, TimezoneInfo::None),
                        value: Value::SingleQuotedString(text.clone()).into(),
                        uses_odbc_syntax: false,
                    }),
                    _ => return None,
                };
                (0..2).for_each(|_| parser.advance_token());
                Some(Ok(literal))
            }
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        use Keyword::*;
        // `sqlparser` would take all of `b AND c` for the operand of `a IS DISTINCT FROM b AND c`.
        let combine: fn(Box<Expr>, Box<Expr>) -> Expr = if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else if parser.parse_keyword(DIV) {
            |left, right| Expr::BinaryOp { left, op: BinaryOperator::MyIntegerDivide, right }
        } else if parser.consume_tokens(&[Token::ShiftRight, Token::Gt]) {
            |left, right| call("shiftrightunsigned", [*left, *right])
        } else {
            return None;
        };
        Some(parser.parse_subexpr(precedence).map(|right| combine(Box::new(left.clone()), Box::new(right))))
    }
}

/// `trim(a, b)` and its kin are plain calls unless they hold a keyword, as in `trim(a FROM b)`.
/// `struct` is one if it holds a star, or nothing.
fn special_call(name: Keyword, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    use Keyword::*;
    let keyword = |distance| {
        if let Token::Word(word) = &parser.peek_nth_token_ref(distance).token { word.keyword } else { NoKeyword }
    };
    let side =
        [(BOTH, "trim"), (LEADING, "ltrim"), (TRAILING, "rtrim")].into_iter().find(|(side, _)| *side == keyword(2));
    if let Some((_, function)) = side.filter(|_| name == TRIM && keyword(3) == FROM) {
        (0..4).for_each(|_| parser.advance_token());
        return Some(
            parser.parse_expr().and_then(|text| parser.expect_token(&Token::RParen).map(|_| call(function, [text]))),
        );
    }
    let (mut depth, mut is_plain) = (0_usize, name != STRUCT || parser.peek_nth_token_ref(2).token == Token::RParen);
    for index in parser.index() + 1.. {
        match &parser.token_at(index).token {
            Token::LParen => depth += 1,
            Token::RParen if depth == 1 => break,
            Token::RParen => depth -= 1,
            Token::Mul if depth == 1 => {
                is_plain |= matches!(parser.token_at(index + 1).token, Token::Comma | Token::RParen)
            }
            Token::Word(word) if depth == 1 && word.keyword == FROM => return None,
            Token::EOF => return None,
            _ => {}
        }
    }
    is_plain.then(|| parser.parse_identifier().and_then(|name| parser.parse_function(vec![name].into())))
}
