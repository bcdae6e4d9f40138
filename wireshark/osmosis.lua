-- Dissects the frames between the nodes of an osmosis fabric, version 1. docs/wire.md describes them.
-- Load it with `wireshark -X lua_script:osmosis.lua`, or copy it to ~/.local/lib/wireshark/plugins.

local osmosis = Proto("osmosis", "osmosis fabric")

local VERSION, ETHERTYPE, HEADER, CELL = 1, 0x88b6, 22, 256
local KINDS = { [0] = "announcement", [1] = "control", [2] = "data" }

local malformed = ProtoExpert.new("osmosis.malformed", "Breaks the format", expert.group.MALFORMED, expert.severity.ERROR)
local corrupt = ProtoExpert.new("osmosis.corrupt", "Wrong checksum", expert.group.CHECKSUM, expert.severity.ERROR)
osmosis.experts = { malformed, corrupt }

local fields = {}

-- Declares consecutive fields, each as a name, a label and a type. Returns a function that shows them.
local function layout(prefix, members)
    local sizes = { uint8 = 1, uint16 = 2, uint32 = 4, int32 = 4, uint64 = 8 }
    local declared, size = {}, 0
    for _, member in ipairs(members) do
        local name, label, kind, display, names = table.unpack(member)
        local field = ProtoField[kind](prefix .. name, label, display or base.DEC, names)
        table.insert(fields, field)
        table.insert(declared, { field = field, at = size, size = sizes[kind] })
        size = size + sizes[kind]
    end
    local function show(tree, bytes, start)
        for _, member in ipairs(declared) do
            tree:add(member.field, bytes(start + member.at, member.size))
        end
    end
    return { size = size, show = show }
end

local function field(declared)
    table.insert(fields, declared)
    return declared
end

local header = layout("osmosis.", {
    { "version", "Version", "uint8" },
    { "kind", "Kind", "uint8", base.DEC, KINDS },
    { "from", "From node", "uint8" },
    { "to", "To node", "uint8" },
    { "fabric", "Fabric", "uint32", base.HEX },
    { "terms", "Terms", "uint32", base.HEX },
    { "from_epoch", "Sender's epoch", "uint32", base.HEX },
    { "to_epoch", "Receiver's epoch", "uint32", base.HEX },
    { "length", "Length of the body", "uint16" },
})
local control = layout("osmosis.", {
    { "serial", "Serial number", "uint32" },
    { "arbiter", "Sender's arbiter", "uint8" },
    { "off", "Egress off", "uint8" },
})
local data = layout("osmosis.", { { "sequence", "First cell", "uint32" }, { "stamp", "Stamp, ns", "uint64" } })
local hole = layout("osmosis.hole.", { { "start", "Hole at", "uint16" }, { "cells", "Hole's cells", "uint16" } })

local function entry(name, members)
    return { name = name, layout = layout("osmosis." .. name .. ".", members) }
end
local node, number = { "node", "For node", "uint8" }, { "number", "Census number", "uint16" }
local ENTRIES = {
    entry("request", { node, { "cells", "Cells", "uint16" } }),
    entry("grant", { node, { "cells", "Cells", "uint16" } }),
    entry("census", { node, number }),
    entry("count", { node, number, { "cells", "Cells owed", "uint32" } }),
    entry("adjust", { node, { "cells", "Cells", "int32" } }),
    entry("ack", {
        { "sender", "Cells from node", "uint8" },
        { "receiver", "Cells to node", "uint8" },
        { "sender_epoch", "Their sender's epoch", "uint32", base.HEX },
        { "receiver_epoch", "Their receiver's epoch", "uint32", base.HEX },
        { "next", "Next cell", "uint32" },
        { "span", "Span", "uint16" },
        { "whole", "Nothing past the span", "uint8" },
        { "echo", "Latest stamp, ns", "uint64" },
        { "holes", "Holes", "uint8" },
    }),
}

local terms_text = field(ProtoField.string("osmosis.terms_text", "Name and terms", base.UNICODE))
local cell = field(ProtoField.bytes("osmosis.cell", "Cell"))
local checksum = field(ProtoField.uint32("osmosis.checksum", "Checksum", base.HEX))
local checksum_ok = field(ProtoField.uint8("osmosis.checksum_ok", "Checksum is right"))
osmosis.fields = fields

local CRC = {}
for byte = 0, 255 do
    local crc = byte
    for _ = 1, 8 do
        crc = bit.bxor(bit.rshift(crc, 1), bit.band(crc, 1) * 0xedb88320)
    end
    CRC[byte] = crc
end

local function crc32(text)
    local crc = bit.bnot(0)
    for at = 1, #text do
        crc = bit.bxor(bit.rshift(crc, 8), CRC[bit.band(bit.bxor(crc, text:byte(at)), 255)])
    end
    return bit.bnot(crc) % 2 ^ 32
end

-- Each of these shows the body that ends at `stop`, and returns a summary, or nil if it is malformed.
local BODIES = {}

function BODIES.announcement(tree, bytes, stop)
    tree:add_packet_field(terms_text, bytes(HEADER, stop - HEADER), ENC_UTF_8)
    return "announcement"
end

function BODIES.control(tree, bytes, stop)
    local at, names = HEADER + control.size, {}
    if at > stop then return nil end
    control.show(tree, bytes, HEADER)
    while at < stop do
        local kind = ENTRIES[bytes(at, 1):uint()]
        local holes_at = kind and at + 1 + kind.layout.size
        if not kind or holes_at > stop then return nil end
        local after = holes_at + (kind.name == "ack" and hole.size * bytes(holes_at - 1, 1):uint() or 0)
        if after > stop then return nil end
        local item = tree:add(bytes(at, after - at), kind.name)
        kind.layout.show(item, bytes, at + 1)
        for start = holes_at, after - 1, hole.size do
            hole.show(item, bytes, start)
        end
        table.insert(names, kind.name)
        at = after
    end
    return #names == 0 and "hello" or table.concat(names, ", ")
end

function BODIES.data(tree, bytes, stop)
    if (stop - HEADER) % CELL ~= data.size then return nil end
    data.show(tree, bytes, HEADER)
    for at = HEADER + data.size, stop - 1, CELL do
        tree:add(cell, bytes(at, CELL))
    end
    return string.format("%d cells from %.0f", math.floor((stop - HEADER) / CELL), bytes(HEADER, 4):uint())
end

function osmosis.dissector(bytes, packet, root)
    if bytes:len() < HEADER or bytes(0, 1):uint() ~= VERSION then return 0 end
    packet.cols.protocol = "osmosis"
    local tree, stop = root:add(osmosis, bytes()), HEADER + bytes(HEADER - 2, 2):uint()
    header.show(tree, bytes, 0)
    local body = BODIES[KINDS[bytes(1, 1):uint()]]
    local summary = body and stop + 4 <= bytes:len() and body(tree, bytes, stop)
    if not summary then
        tree:add_proto_expert_info(malformed)
        return bytes:len()
    end
    local is_right = crc32(bytes:raw(0, stop)) == bytes(stop, 4):uint()
    tree:add(checksum, bytes(stop, 4))
    tree:add(checksum_ok, is_right and 1 or 0):set_generated()
    if not is_right then tree:add_proto_expert_info(corrupt) end
    local to = bytes(3, 1):uint()
    packet.cols.info = string.format("%d to %s: %s", bytes(2, 1):uint(), to == 255 and "all" or to, summary)
    return bytes:len()
end

DissectorTable.get("ethertype"):add(ETHERTYPE, osmosis)
