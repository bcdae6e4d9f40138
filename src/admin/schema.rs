//! The JSON Schema of the socket's protocol, made from its types.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::events::Event;
use super::protocols::{BondRow, GroupRow, MirrorRow, NeighbourRow, TreeRow};
use super::request::{Call, Head, Request, VERSION};
use super::rows::*;

pub fn schema() -> Value {
    let mut generator = SchemaSettings::draft2020_12().into_generator();
    let call = generator.subschema_for::<Call<Request>>();
    macro_rules! define {
        ($($kind:ty),*) => { $(generator.subschema_for::<$kind>();)* };
    }
    define!(
        Head, Event, AboutRow, ChangeRow, ConfigRow, PortRow, AddressRow, QueueRow, DropRow,
        ArbiterRow
    );
    define!(BondRow, TreeRow, NeighbourRow, GroupRow, MirrorRow);
    define!(JobRow, NodeRow, LinkRow, TrafficRow, HopRow, CaptureHead);
    json!({
        "$schema": generator.settings().meta_schema,
        "title": format!("The socket of osmosis, protocol version {VERSION}"),
        "description": "This matches a request. Its definitions also describe each line of a reply.",
        "allOf": [call],
        "$defs": generator.definitions(),
    })
}
