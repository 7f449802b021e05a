//! Lists and dicts that can be changed in place, as Python's can, and the filters that dbt adds.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexMap;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Enumerator, Kwargs, Object, ObjectRepr, Tuple, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};

use super::modules;
use super::relation::Unanswered;

pub type Outcome<T = Value> = Result<T, Error>;

/// The most instructions that one template or macro may run.
const FUEL: u64 = 20_000_000;
const MAX_NESTING: usize = 64;

pub fn fail(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.into())
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn none() -> Value {
    Value::from(())
}

pub fn from_json(json: &impl serde::Serialize) -> Value {
    Value::from(minijinja::value::Serde(json))
}

pub fn to_json(value: &Value) -> Outcome<serde_json::Value> {
    serde_json::to_value(value).map_err(|error| fail(error.to_string()))
}

pub fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_debug(false);
    environment.set_fuel(Some(FUEL));
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_syntax(
        SyntaxConfig::builder().keep_trailing_newline(true).build().expect("the usual delimiters"),
    );
    environment.set_unknown_method_callback(python_method);
    environment.add_filter("_mutable", mutable);
    environment.add_filter("_shift", modules::shift);
    environment.add_filter("as_text", |value: Value| value.to_string());
    environment.add_filter("as_native", |value: Value| {
        value.as_str().and_then(|text| crate::yaml::parse(text).ok()).map_or(value, |json| from_json(&json))
    });
    environment.add_filter("as_bool", |value: Value| {
        crate::yaml::boolean(&value.to_string())
            .ok_or_else(|| fail(format!("`{value}` is not true or false")))
    });
    environment.add_filter("as_number", |value: Value| {
        let number = value.to_string().trim().parse::<serde_json::Number>();
        number.map(|number| from_json(&number)).map_err(|_| fail("the value is not a number"))
    });
    for name in ["length", "count"] {
        environment.add_filter(name, |value: Value| match value.len() {
            Some(length) => Ok(length),
            None => value.try_iter().map(Iterator::count),
        });
    }
    environment.add_test("callable", |value: Value| value.kind() == ValueKind::Plain);
    environment.add_test("sequence", |value: Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map | ValueKind::String)
    });
    environment
}

/// The arguments of a call, as Python would take them.
#[derive(Default)]
pub struct Arguments {
    pub positional: Vec<Value>,
    pub keywords: IndexMap<String, Value>,
}

impl Arguments {
    pub fn new(values: &[Value]) -> Arguments {
        let mut arguments = Arguments { positional: values.to_vec(), keywords: IndexMap::new() };
        if let Some(Ok(keywords)) = arguments.positional.pop_if(|last| last.is_kwargs()).map(Kwargs::try_from)
        {
            let pair = |name: &str| (name.to_owned(), keywords.peek::<Value>(name).unwrap_or_default());
            arguments.keywords = keywords.args().map(pair).collect();
        }
        arguments
    }

    pub fn get(&self, position: usize, name: &str) -> Option<&Value> {
        self.positional.get(position).or_else(|| self.keywords.get(name))
    }

    pub fn need(&self, position: usize, name: &str) -> Outcome<&Value> {
        self.get(position, name).ok_or_else(|| fail(format!("the argument `{name}` is missing")))
    }

    /// None for an argument that is missing or `none`.
    pub fn text(&self, position: usize, name: &str) -> Option<String> {
        self.get(position, name)
            .filter(|value| !value.is_none() && !value.is_undefined())
            .map(Value::to_string)
    }
}

/// Makes the lists and dicts in a value changeable. Those that already are stay shared.
pub fn mutable(value: Value) -> Value {
    let items = || value.try_iter().into_iter().flatten();
    if let Some(map) = value.downcast_object_ref::<IndexMap<Value, Value>>() {
        Value::from_object(Dict(Mutex::new(
            map.iter().map(|(key, value)| (key.clone(), mutable(value.clone()))).collect(),
        )))
    } else if value.downcast_object_ref::<Vec<Value>>().is_some()
        || (value.kind() == ValueKind::Iterable && value.downcast_object_ref::<Unanswered>().is_none())
    {
        Value::from_object(List(Mutex::new(items().map(mutable).collect())))
    } else {
        value
    }
}

/// A value that is to go into a list or dict. One that held itself could never be printed or freed.
fn member(value: &Value, container: *const ()) -> Outcome {
    fn holds(value: &Value, container: *const (), depth: usize) -> bool {
        let (address, members): (*const (), Vec<Value>) =
            if let Some(list) = value.downcast_object_ref::<List>() {
                (std::ptr::from_ref(list).cast(), lock(&list.0).clone())
            } else if let Some(dict) = value.downcast_object_ref::<Dict>() {
                (std::ptr::from_ref(dict).cast(), lock(&dict.0).values().cloned().collect())
            } else {
                return false;
            };
        address == container
            || depth == MAX_NESTING
            || members.iter().any(|member| holds(member, container, depth + 1))
    }
    let value = mutable(value.clone());
    if holds(&value, container, 0) {
        Err(fail("a list or dict cannot hold itself, or nest this deep"))
    } else {
        Ok(value)
    }
}

#[derive(Debug)]
struct List(Mutex<Vec<Value>>);

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        lock(&self.0).get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(lock(&self.0).len())
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, arguments: &[Value]) -> Outcome {
        let arguments = Arguments::new(arguments);
        let own = |value: &Value| member(value, Arc::as_ptr(self).cast());
        let length = lock(&self.0).len();
        let index = |given: i64| {
            if given < 0 { length.saturating_sub(given.unsigned_abs() as usize) } else { given as usize }
        };
        let first_index = arguments.get(0, "index").and_then(Value::as_i64);
        match method {
            "append" | "add" => own(arguments.need(0, "item")?).map(|item| lock(&self.0).push(item))?,
            "extend" => {
                let items: Vec<_> =
                    arguments.need(0, "items")?.try_iter()?.map(|item| own(&item)).collect::<Outcome<_>>()?;
                lock(&self.0).extend(items);
            }
            "insert" => own(arguments.need(1, "item")?)
                .map(|item| lock(&self.0).insert(index(first_index.unwrap_or(0)).min(length), item))?,
            "pop" => {
                let at = index(first_index.unwrap_or(-1));
                return if at < length {
                    Ok(lock(&self.0).remove(at))
                } else {
                    Err(fail("pop index out of range"))
                };
            }
            "remove" => {
                let at = position(&Value::from_dyn_object(self.clone()), arguments.need(0, "item")?)?;
                lock(&self.0).remove(at);
            }
            "sort" if !arguments.keywords.contains_key("key") => {
                let mut items = lock(&self.0);
                items.sort();
                if arguments.keywords.get("reverse").is_some_and(Value::is_true) {
                    items.reverse();
                }
            }
            "reverse" => lock(&self.0).reverse(),
            "clear" => lock(&self.0).clear(),
            _ => return Err(ErrorKind::UnknownMethod.into()),
        }
        Ok(none())
    }
}

#[derive(Debug)]
struct Dict(Mutex<IndexMap<Value, Value>>);

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        lock(&self.0).get(key).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(lock(&self.0).keys().cloned().collect())
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, arguments: &[Value]) -> Outcome {
        let own = |value: &Value| member(value, Arc::as_ptr(self).cast());
        match (method, arguments) {
            ("update", maps) => {
                for (key, value) in maps.iter().map(pairs).collect::<Outcome<Vec<_>>>()?.concat() {
                    let value = own(&value)?;
                    lock(&self.0).insert(key, value);
                }
                Ok(none())
            }
            ("pop", [key, default @ ..]) => {
                let removed = lock(&self.0).shift_remove(key);
                removed.or(default.first().cloned()).ok_or_else(|| fail(format!("there is no key `{key}`")))
            }
            ("setdefault", [key, default @ ..]) => {
                let default = own(default.first().unwrap_or(&none()))?;
                Ok(lock(&self.0).entry(key.clone()).or_insert(default).clone())
            }
            ("clear", []) => {
                lock(&self.0).clear();
                Ok(none())
            }
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}

pub fn pairs(map: &Value) -> Outcome<Vec<(Value, Value)>> {
    let pair = |item: Value| match map.kind() {
        ValueKind::Map => Ok((item.clone(), map.get_item(&item)?)),
        _ => Ok((item.get_item_by_index(0)?, item.get_item_by_index(1)?)),
    };
    map.try_iter()?.map(pair).collect()
}

fn position(list: &Value, item: &Value) -> Outcome<usize> {
    list.try_iter()?
        .position(|member| member == *item)
        .ok_or_else(|| fail(format!("`{item}` is not in the list")))
}

/// The methods that `minijinja` leaves out of its own set of Python's.
fn python_method(state: &mut State, value: &Value, method: &str, arguments: &[Value]) -> Outcome {
    let triple = |parts: [&str; 3]| Value::from(Tuple::from(parts.map(Value::from)));
    let (Some(text), [first, rest @ ..]) = (value.as_str(), arguments) else {
        return match (value.kind(), method, arguments) {
            (ValueKind::Seq | ValueKind::Iterable, "index", [item]) => position(value, item).map(Value::from),
            (ValueKind::Seq | ValueKind::Iterable, "copy", []) => Ok(value.try_iter()?.collect()),
            (ValueKind::Map, "copy", []) => Ok(Value::from_pairs(pairs(value)?)),
            (ValueKind::String, "casefold", []) => Ok(value.to_string().to_lowercase().into()),
            _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments),
        };
    };
    let other = &*first.to_string();
    let padding = || {
        let fill =
            rest.first().map_or(if method == "zfill" { "0" } else { " " }.to_owned(), Value::to_string);
        fill.repeat(first.as_usize().unwrap_or(0).min(1 << 16).saturating_sub(text.chars().count()))
    };
    Ok(match method {
        // On the name of a time zone.
        "localize" if let Some(moment) = first.downcast_object_ref::<modules::Moment>() => {
            Value::from_object(moment.localized(text)?)
        }
        "removeprefix" => text.strip_prefix(other).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(other).unwrap_or(text).into(),
        "partition" => triple(text.split_once(other).map_or([text, "", ""], |(a, b)| [a, other, b])),
        "rpartition" => triple(text.rsplit_once(other).map_or(["", "", text], |(a, b)| [a, other, b])),
        "index" => text
            .find(other)
            .map(|at| text[..at].chars().count())
            .ok_or_else(|| fail("substring not found"))?
            .into(),
        "rsplit" => {
            let most = rest.first().and_then(Value::as_usize).map_or(usize::MAX, |splits| splits + 1);
            text.rsplitn(most, other).collect::<Vec<_>>().into_iter().rev().collect()
        }
        "zfill" | "rjust" => (padding() + text).into(),
        "ljust" => (text.to_owned() + &padding()).into(),
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)?,
    })
}
