//! Reading a file into an application's types, which for properties, flat and all text, takes work.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::Error;

use super::document::Node;
use super::{Format, cut_at, properties};

/// The values of a file as a `T`, which gets the keys in their order.
pub fn read<T: DeserializeOwned>(format: Format, root: &Node) -> Result<T, String> {
    let parsed = match format {
        Format::Properties => {
            let entries: Vec<_> = properties::entries(root).collect();
            let below = entries.iter().map(|(key, text)| (key.as_str(), text.as_str())).collect();
            T::deserialize(Branch { key: "", text: None, below })
        }
        // Through text, as a `Value` would sort the keys.
        _ => serde_json::to_string(root).and_then(|json| serde_json::from_str(&json)),
    };
    parsed.map_err(|error| cut_at(&error.to_string(), " at line "))
}

/// A key's own value, and the keys that continue it after a dot.
struct Branch<'a> {
    key: &'a str,
    text: Option<&'a str>,
    below: Vec<(&'a str, &'a str)>,
}

impl<'a> Branch<'a> {
    fn leaf(key: &'a str, text: &'a str) -> Self {
        Self { key, text: Some(text), below: Vec::new() }
    }

    fn child(&self, key: &'a str) -> Option<Self> {
        let text = self.below.iter().find(|(name, _)| *name == key).map(|(_, text)| *text);
        let strip = |&(name, text): &(&'a str, &'a str)| {
            Some((name.strip_prefix(key)?.strip_prefix('.')?, text))
        };
        let below: Vec<_> = self.below.iter().filter_map(strip).collect();
        (text.is_some() || !below.is_empty()).then_some(Self { key, text, below })
    }

    fn parse<T: std::str::FromStr>(&self, kind: &str) -> Result<T, Error> {
        let parsed = self.text.and_then(|text| text.to_ascii_lowercase().parse().ok());
        parsed.ok_or_else(|| {
            Error::custom(format!("the value of `{}` is not a valid {kind}", self.key))
        })
    }
}

impl<'de> IntoDeserializer<'de, Error> for Branch<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parsed {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.parse(stringify!($type))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Branch<'_> {
    type Error = Error;

    parsed!(
        deserialize_bool visit_bool bool, deserialize_f32 visit_f32 f32,
        deserialize_f64 visit_f64 f64, deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16,
        deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64, deserialize_u8 visit_u8 u8,
        deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64
    );

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.text {
            Some(text) => visitor.visit_str(text),
            None => self.deserialize_map(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.text {
            Some("") if self.below.is_empty() => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Some(text) = self.text else { return self.deserialize_any(visitor) };
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        SeqDeserializer::new(items.map(|item| Branch::leaf(self.key, item)))
            .deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let entries = self.below.into_iter().map(|(key, text)| (key, Branch::leaf(key, text)));
        visitor.visit_map(MapDeserializer::new(entries))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let is_under = |key: &str, field: &str| {
            key.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let known = fields.iter().filter_map(|field| Some((*field, self.child(field)?)));
        let unknown = self.below.iter().filter(|(key, _)| !fields.iter().any(|f| is_under(key, f)));
        let unknown = unknown.map(|&(key, text)| (key, Branch::leaf(key, text)));
        visitor.visit_map(MapDeserializer::new(known.chain(unknown)))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.text.unwrap_or_default().into_deserializer())
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    fn from_properties<T: DeserializeOwned>(text: &str) -> Result<T, String> {
        read(Format::Properties, &Format::Properties.values(&[text], "").unwrap())
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Db {
        pool: u32,
        ports: Vec<u16>,
        timeout: Option<f64>,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Settings {
        db: Db,
        #[serde(rename = "cache.on")]
        has_cache: bool,
        pin: String,
    }

    #[test]
    fn dotted_keys_fill_nested_fields() {
        let text = "db.pool=20\ndb.ports=1, 2\ndb.timeout=\ncache.on=TRUE\npin=007\nother=x";
        let db = Db { pool: 20, ports: vec![1, 2], timeout: None };
        let settings: Settings = from_properties(text).unwrap();
        assert_eq!(settings, Settings { db, has_cache: true, pin: "007".to_owned() });
        let error = from_properties::<Db>("pool=many\nports=").unwrap_err();
        assert_eq!(error, "the value of `pool` is not a valid u32");
    }
}
