//! Evaluates the constant expressions of `@IF`, `@EVAL` and their like, with no engine.

use std::cmp::Ordering;

use mesh_sql::{Dialect, Token, TokenKind};

use crate::{Error, Result, syntax};

const MAX_DEPTH: usize = 64;
const COMPARISON: u8 = 4;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    /// An identifier, which equals only itself.
    Name(String),
    List(Vec<Value>),
}

impl Value {
    pub fn is_true(&self) -> bool {
        match self {
            Value::Null => false,
            Value::Bool(value) => *value,
            Value::Int(_) | Value::Float(_) => self.number() != Some(0.0),
            Value::Text(text) => !text.is_empty(),
            Value::Name(_) => true,
            Value::List(items) => !items.is_empty(),
        }
    }

    pub fn sql(&self, dialect: Dialect) -> String {
        match self {
            Value::Text(text) => dialect.string(text),
            Value::List(items) => {
                format!("({})", items.iter().map(|item| item.sql(dialect)).collect::<Vec<_>>().join(", "))
            }
            _ => self.text(),
        }
    }

    fn text(&self) -> String {
        match self {
            Value::Null => "NULL".into(),
            Value::Bool(value) => value.to_string().to_uppercase(),
            Value::Int(value) => value.to_string(),
            Value::Float(value) => format!("{value:?}"),
            Value::Text(text) | Value::Name(text) => text.clone(),
            Value::List(_) => self.sql(Dialect::DuckDb),
        }
    }

    fn number(&self) -> Option<f64> {
        match self {
            Value::Bool(value) => Some(f64::from(*value)),
            Value::Int(value) => Some(*value as f64),
            Value::Float(value) => Some(*value),
            _ => None,
        }
    }

    fn order(&self, other: &Value) -> Option<Ordering> {
        match (self, other) {
            (Value::Int(left), Value::Int(right)) => Some(left.cmp(right)),
            (Value::Text(left), Value::Text(right)) => Some(left.cmp(right)),
            _ => self.number()?.partial_cmp(&other.number()?),
        }
    }

    fn equals(&self, other: &Value) -> bool {
        self == other || self.order(other) == Some(Ordering::Equal)
    }
}

pub(super) fn evaluate(sql: &str, dialect: Dialect) -> Result<Value> {
    let tokens = syntax::significant(sql, dialect)?;
    let mut parser = Parser { rest: &tokens, dialect, depth: 0 };
    parser.expression(0).filter(|_| parser.rest.is_empty()).ok_or_else(|| {
        let shown: String = sql.chars().take(200).collect();
        Error::new(format!("cannot evaluate `{shown}` before the query runs"))
            .hint("a macro's condition can compare and combine constants and macro variables, not columns")
    })
}

/// Each method gives `None` for what is not a constant expression.
struct Parser<'t> {
    rest: &'t [Token<'t>],
    dialect: Dialect,
    depth: usize,
}

impl<'t> Parser<'t> {
    fn take(&mut self) -> Option<&'t Token<'t>> {
        self.rest.split_off_first()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.first().is_some_and(|token| token.is(text)) && self.take().is_some()
    }

    fn expect(&mut self, text: &str) -> Option<()> {
        self.eat(text).then_some(())
    }

    /// An expression whose operators all bind tighter than `floor`.
    fn expression(&mut self, floor: u8) -> Option<Value> {
        self.depth += 1;
        let mut left = if self.depth > MAX_DEPTH { None } else { self.operand() }?;
        while let Some(token) = self.rest.first() {
            let operator = token.text.to_lowercase();
            let binding = match operator.as_str() {
                "or" => 1,
                "and" => 2,
                "=" | "==" | "<>" | "!=" | "<" | "<=" | ">" | ">=" => COMPARISON,
                "is" | "not" | "in" | "between" | "like" | "ilike" => COMPARISON,
                "||" | "+" | "-" => 5,
                "*" | "/" | "%" => 6,
                "::" => 8,
                _ => 0,
            };
            if binding <= floor {
                break;
            }
            self.take();
            left = self.infix(left, &operator, binding)?;
        }
        self.depth -= 1;
        Some(left)
    }

    fn infix(&mut self, left: Value, operator: &str, binding: u8) -> Option<Value> {
        Some(match operator {
            "::" => self.cast(left)?,
            "is" => {
                let negated = self.eat("not");
                Value::Bool((left == self.expression(binding)?) != negated)
            }
            "not" => {
                let operator = self.take().filter(|token| !token.is("not"))?.text.to_lowercase();
                negate(self.infix(left, &operator, binding)?)
            }
            "between" => {
                let low = self.expression(binding)?;
                self.expect("and")?;
                let high = self.expression(binding)?;
                binary(binary(left.clone(), ">=", low)?, "and", binary(left, "<=", high)?)?
            }
            _ => binary(left, operator, self.expression(binding)?)?,
        })
    }

    fn operand(&mut self) -> Option<Value> {
        let token = self.take()?;
        let word = token.text.to_lowercase();
        Some(match (token.kind, word.as_str()) {
            (TokenKind::String, _) => Value::Text(token.value(self.dialect)),
            (TokenKind::Number, _) => number(&word)?,
            (_, "null") => Value::Null,
            (_, "true") => Value::Bool(true),
            (_, "false") => Value::Bool(false),
            (_, "not") => negate(self.expression(3)?),
            (_, "-" | "+") => binary(Value::Int(0), &word, self.expression(7)?)?,
            (_, "[") => Value::List(self.list("]")?),
            (_, "array") if self.eat("[") => Value::List(self.list("]")?),
            (_, "(") => {
                let mut items = self.list(")")?;
                if items.len() == 1 { items.pop()? } else { Value::List(items) }
            }
            (_, "case") => self.case()?,
            (_, "cast") if self.eat("(") => {
                let value = self.expression(0)?;
                self.expect("as")?;
                let value = self.cast(value)?;
                while self.rest.first()?.kind == TokenKind::Word {
                    self.take();
                }
                self.expect(")").map(|()| value)?
            }
            (_, "date" | "timestamp")
                if self.rest.first().is_some_and(|text| text.kind == TokenKind::String) =>
            {
                self.operand()?
            }
            (TokenKind::Word, _) if self.eat("(") => function(&word, self.list(")")?)?,
            _ => {
                let mut name = token.name(self.dialect)?;
                while self.eat(".") {
                    name.push('.');
                    name.push_str(&self.take()?.name(self.dialect)?);
                }
                Value::Name(name)
            }
        })
    }

    fn list(&mut self, close: &str) -> Option<Vec<Value>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(self.expression(0)?);
            if !self.eat(",") {
                return self.expect(close).map(|()| items);
            }
        }
        Some(items)
    }

    fn case(&mut self) -> Option<Value> {
        let subject = if self.rest.first()?.is("when") { None } else { Some(self.expression(0)?) };
        let mut chosen = None;
        while self.eat("when") {
            let test = self.expression(0)?;
            self.expect("then")?;
            let value = self.expression(0)?;
            if subject.as_ref().map_or(test.is_true(), |subject| subject.equals(&test)) {
                chosen.get_or_insert(value);
            }
        }
        let otherwise = if self.eat("else") { self.expression(0)? } else { Value::Null };
        self.expect("end").map(|()| chosen.unwrap_or(otherwise))
    }

    /// Dates and times stay text, which sorts the same way.
    fn cast(&mut self, value: Value) -> Option<Value> {
        let data_type = self.take()?.text.to_lowercase();
        if self.eat("(") {
            self.list(")")?;
        }
        let as_number = || value.number().or_else(|| value.text().trim().parse().ok());
        Some(match data_type.as_str() {
            _ if value == Value::Null => value,
            "int" | "integer" | "bigint" | "smallint" if matches!(value, Value::Int(_)) => value,
            "int" | "integer" | "bigint" | "smallint" => Value::Int(as_number()? as i64),
            "double" | "float" | "real" | "decimal" | "numeric" => Value::Float(as_number()?),
            "boolean" | "bool" => Value::Bool(crate::yaml::boolean(&value.text())?),
            "date" => Value::Text(value.text().chars().take(10).collect()),
            _ => Value::Text(value.text()),
        })
    }
}

fn number(text: &str) -> Option<Value> {
    text.parse().map(Value::Int).ok().or_else(|| text.parse().map(Value::Float).ok())
}

fn negate(value: Value) -> Value {
    if value == Value::Null { value } else { Value::Bool(!value.is_true()) }
}

fn binary(left: Value, operator: &str, right: Value) -> Option<Value> {
    let unknown = left == Value::Null || right == Value::Null;
    let is_false = |value: &Value| *value != Value::Null && !value.is_true();
    Some(match operator {
        "and" if is_false(&left) || is_false(&right) => Value::Bool(false),
        "or" if left.is_true() || right.is_true() => Value::Bool(true),
        _ if unknown => Value::Null,
        "and" => Value::Bool(true),
        "or" => Value::Bool(false),
        "=" | "==" => Value::Bool(left.equals(&right)),
        "<>" | "!=" => Value::Bool(!left.equals(&right)),
        "<" => Value::Bool(left.order(&right)?.is_lt()),
        "<=" => Value::Bool(left.order(&right)?.is_le()),
        ">" => Value::Bool(left.order(&right)?.is_gt()),
        ">=" => Value::Bool(left.order(&right)?.is_ge()),
        "in" => Value::Bool(match &right {
            Value::List(items) => items.iter().any(|item| left.equals(item)),
            only => left.equals(only),
        }),
        "like" | "ilike" => {
            let pattern = regex::escape(&right.text()).replace('%', ".*").replace('_', ".");
            let flags = if operator == "ilike" { "(?si)" } else { "(?s)" };
            Value::Bool(regex::Regex::new(&format!("{flags}^{pattern}$")).ok()?.is_match(&left.text()))
        }
        "||" => Value::Text(left.text() + &right.text()),
        _ => arithmetic(&left, operator, &right)?,
    })
}

/// Division is exact, and a remainder takes the divisor's sign, as in SQLMesh.
fn arithmetic(left: &Value, operator: &str, right: &Value) -> Option<Value> {
    let (x, y) = match (left, operator, right) {
        (Value::Text(left), "+", Value::Text(right)) => return Some(Value::Text(format!("{left}{right}"))),
        (Value::Int(x), "+", Value::Int(y)) => return x.checked_add(*y).map(Value::Int),
        (Value::Int(x), "-", Value::Int(y)) => return x.checked_sub(*y).map(Value::Int),
        (Value::Int(x), "*", Value::Int(y)) => return x.checked_mul(*y).map(Value::Int),
        (Value::Int(x), "%", Value::Int(y)) => {
            return x.checked_rem(*y)?.checked_add(*y)?.checked_rem(*y).map(Value::Int);
        }
        _ => (left.number()?, right.number()?),
    };
    let result = match operator {
        "+" => x + y,
        "-" => x - y,
        "*" => x * y,
        "/" => x / y,
        "%" => x - y * (x / y).floor(),
        _ => return None,
    };
    result.is_finite().then_some(Value::Float(result))
}

fn function(name: &str, arguments: Vec<Value>) -> Option<Value> {
    Some(match (name, &arguments[..]) {
        ("array", _) => Value::List(arguments),
        ("coalesce" | "ifnull", _) => {
            arguments.into_iter().find(|value| *value != Value::Null).unwrap_or(Value::Null)
        }
        ("if", [condition, then, otherwise]) => if condition.is_true() { then } else { otherwise }.clone(),
        ("concat", _) => Value::Text(arguments.iter().map(Value::text).collect()),
        (_, [Value::Null, ..]) => Value::Null,
        ("lower", [value]) => Value::Text(value.text().to_lowercase()),
        ("upper", [value]) => Value::Text(value.text().to_uppercase()),
        ("trim", [value]) => Value::Text(value.text().trim().to_owned()),
        ("length" | "len" | "array_size" | "array_length", [Value::List(items)]) => {
            Value::Int(items.len() as i64)
        }
        ("length" | "len", [value]) => Value::Int(value.text().chars().count() as i64),
        ("left", [value, Value::Int(count)]) => {
            Value::Text(value.text().chars().take(*count as usize).collect())
        }
        ("substring" | "substr", [value, Value::Int(from @ 1..), Value::Int(count)]) => {
            Value::Text(value.text().chars().skip(*from as usize - 1).take(*count as usize).collect())
        }
        ("abs", [Value::Int(value)]) => Value::Int(value.checked_abs()?),
        ("abs", [value]) => Value::Float(value.number()?.abs()),
        ("pow" | "power", [Value::Int(base), Value::Int(exponent @ 0..=63)]) => {
            Value::Int(base.checked_pow(*exponent as u32)?)
        }
        _ => return None,
    })
}
