//! Selectors, such as `+shop.orders` or `tag:daily & ^shop.*`.

use std::collections::BTreeSet;

use globset::Glob;

use crate::{Error, Project, Result};

impl Project {
    /// The keys of the models that any of the selectors picks. One that picks none is an error.
    pub fn select(&self, selectors: &[String]) -> Result<BTreeSet<String>> {
        let mut keys = BTreeSet::new();
        for selector in selectors {
            let mut parser = Selector { project: self, rest: selector, depth: 0 };
            let picked = parser.any()?;
            if !parser.rest.trim().is_empty() {
                return Err(Error::new(format!("cannot read the selector `{selector}`")).hint(SELECTOR_HINT));
            }
            if !picked.contains(&true) {
                return Err(Error::new(format!("`{selector}` selects no model")).hint(SELECTOR_HINT));
            }
            keys.extend(
                self.models.iter().zip(picked).filter(|(_, picked)| *picked).map(|(model, _)| model.key()),
            );
        }
        Ok(keys)
    }

    fn parents_of(&self, at: usize) -> impl Iterator<Item = usize> {
        self.models[at].parents.iter().filter_map(|key| self.positions.get(key).copied())
    }
}

const SELECTOR_HINT: &str = "write a name like shop.orders, shop.* or tag:daily; `+` before it adds ancestors, and after it descendants";

const MAX_SELECTOR_DEPTH: usize = 32;

/// Each method gives one flag for each model. `|` binds loosest, then `&`, `^` and `+`.
struct Selector<'a> {
    project: &'a Project,
    rest: &'a str,
    depth: usize,
}

impl Selector<'_> {
    fn eat(&mut self, sign: char) -> bool {
        self.rest.trim_start().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn any(&mut self) -> Result<Vec<bool>> {
        let mut picked = self.all()?;
        while self.eat('|') {
            picked.iter_mut().zip(self.all()?).for_each(|(left, right)| *left |= right);
        }
        Ok(picked)
    }

    fn all(&mut self) -> Result<Vec<bool>> {
        let mut picked = self.family()?;
        while self.eat('&') {
            picked.iter_mut().zip(self.family()?).for_each(|(left, right)| *left &= right);
        }
        Ok(picked)
    }

    fn family(&mut self) -> Result<Vec<bool>> {
        let (negated, ancestors) = (self.eat('^'), self.eat('+'));
        let named = self.named()?;
        let (mut up, mut down) = (named.clone(), named);
        if ancestors {
            for at in (0..up.len()).rev() {
                self.project.parents_of(at).for_each(|parent| up[parent] |= up[at]);
            }
        }
        if self.eat('+') {
            for at in 0..down.len() {
                down[at] |= self.project.parents_of(at).any(|parent| down[parent]);
            }
        }
        Ok(up.into_iter().zip(down).map(|(up, down)| (up || down) != negated).collect())
    }

    fn named(&mut self) -> Result<Vec<bool>> {
        let unreadable = || Error::new("a selector is incomplete").hint(SELECTOR_HINT);
        if self.depth < MAX_SELECTOR_DEPTH && self.eat('(') {
            self.depth += 1;
            let picked = self.any()?;
            self.depth -= 1;
            return if self.eat(')') { Ok(picked) } else { Err(unreadable()) };
        }
        let (word, rest) =
            self.rest.split_at(self.rest.find(['+', '&', '|', '(', ')', '^']).unwrap_or(self.rest.len()));
        self.rest = rest;
        let (method, pattern) = word.trim().split_once(':').unwrap_or(("", word.trim()));
        let glob = Glob::new(&pattern.to_lowercase()).map_err(|_| unreadable())?.compile_matcher();
        let matches = |text: &str| glob.is_match(text.to_lowercase());
        let models = self.project.models.iter();
        Ok(match method {
            _ if pattern.is_empty() => return Err(unreadable()),
            "" if pattern.contains('*') => models.map(|model| matches(&model.key())).collect(),
            "" => {
                let found = self.project.find(pattern)?;
                models.map(|model| model.name == found.name).collect()
            }
            "tag" => models.map(|model| model.tags.iter().any(|tag| matches(tag))).collect(),
            _ => {
                return Err(
                    Error::new(format!("the selector `{method}:` is not supported")).hint(SELECTOR_HINT)
                );
            }
        })
    }
}
