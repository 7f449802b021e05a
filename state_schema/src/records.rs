use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::Record;
use crate::{Error, Result};

/// One kind of record, which remembers the keys that a transaction changed. Values are shared, so
/// that a copy of the ledger is cheap.
#[derive(Clone, Debug)]
pub struct Records<K, V> {
    values: BTreeMap<K, Arc<V>>,
    changed: BTreeSet<K>,
}

impl<K, V> Default for Records<K, V> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), changed: BTreeSet::new() }
    }
}

impl<K: Ord + Clone, V: Clone> Records<K, V> {
    pub fn get(&self, key: &K) -> Option<&Arc<V>> {
        self.values.get(key)
    }

    pub fn contains(&self, key: &K) -> bool {
        self.values.contains_key(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &Arc<V>)> {
        self.values.iter()
    }

    pub fn values(&self) -> impl Iterator<Item = &Arc<V>> {
        self.values.values()
    }

    /// The keys that this transaction has changed.
    pub(crate) fn changed(&self) -> impl Iterator<Item = &K> {
        self.changed.iter()
    }

    pub(crate) fn range(&self, keys: std::ops::Range<K>) -> impl Iterator<Item = (&K, &Arc<V>)> {
        self.values.range(keys)
    }

    /// For a change that is not to be stored.
    pub(crate) fn get_quietly(&mut self, key: &K) -> Option<&mut V> {
        self.values.get_mut(key).map(Arc::make_mut)
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let value = self.values.get_mut(key)?;
        self.changed.insert(key.clone());
        Some(Arc::make_mut(value))
    }

    pub(crate) fn entry(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.changed.insert(key.clone());
        Arc::make_mut(self.values.entry(key).or_default())
    }

    pub(crate) fn insert(&mut self, key: K, value: V) {
        self.changed.insert(key.clone());
        self.values.insert(key, Arc::new(value));
    }

    pub(crate) fn remove(&mut self, key: &K) {
        if self.values.remove(key).is_some() {
            self.changed.insert(key.clone());
        }
    }
}

impl<K: Ord, V> std::ops::Index<&K> for Records<K, V> {
    type Output = Arc<V>;

    fn index(&self, key: &K) -> &Arc<V> {
        &self.values[key]
    }
}

/// How a kind of record goes to and from the database.
pub(crate) trait Stored {
    fn load(&mut self, key: &str, body: &str) -> Result<()>;
    /// Counts every record as changed, and with `and_clear`, deletes them too.
    fn touch_all(&mut self, and_clear: bool);
    fn take_changes(&mut self, kind: &str, into: &mut Vec<Record>);
}

impl<K: Ord + Clone + Display + FromStr, V: Serialize + DeserializeOwned> Stored for Records<K, V> {
    fn load(&mut self, key: &str, body: &str) -> Result<()> {
        let value = serde_json::from_str(body).map_err(|error| Error::Corrupt(format!("{key}: {error}")))?;
        self.values.insert(key.parse().map_err(|_| Error::Corrupt(format!("key {key}")))?, Arc::new(value));
        Ok(())
    }

    fn touch_all(&mut self, and_clear: bool) {
        self.changed.extend(self.values.keys().cloned());
        if and_clear {
            self.values.clear();
        }
    }

    fn take_changes(&mut self, kind: &str, into: &mut Vec<Record>) {
        into.extend(std::mem::take(&mut self.changed).into_iter().map(|key| Record {
            kind: kind.into(),
            key: key.to_string(),
            body: self.values.get(&key).map(to_json),
        }));
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("state records are plain data")
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
