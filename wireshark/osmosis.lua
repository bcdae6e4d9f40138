-- Dissects the frames between osmosis switches, in wire versions 1 and 2. docs/wire.md describes them.
-- Load it with `wireshark -X lua_script:osmosis.lua`, or copy it to ~/.local/lib/wireshark/plugins.

-- luacheck: read globals ByteArray Proto ProtoExpert ProtoField DissectorTable ENC_UTF_8 base bit expert

local fabric = Proto("osmosis", "osmosis fabric")
local link = Proto("osmosis_link", "osmosis link")

local FABRIC_ETHERTYPE, LINK_ETHERTYPE, UDP_PORT, CELL = 0x88b6, 0x88b5, 7464, 256
local KINDS = { [0] = "announcement", "control", "data", "probe", "handshake" }
local FORMS = { [0] = "open", "sealed", "handshake" }

local severity = expert.severity.ERROR
local malformed = ProtoExpert.new("osmosis.malformed", "Breaks the format", expert.group.MALFORMED, severity)
local corrupt = ProtoExpert.new("osmosis.corrupt", "Wrong checksum", expert.group.CHECKSUM, severity)
fabric.experts = { malformed, corrupt }

-- Both versions use one field for one thing, whatever its size, so that a filter works on either.
local fields, declared = {}, {}

---@param name string
---@param kind string
local function field(name, kind, ...)
    if not declared[name] then
        declared[name] = ProtoField[kind]("osmosis." .. name, ...)
        table.insert(fields, declared[name])
    end
    return declared[name]
end

--- Declares consecutive numbers, each as a name, a label, a size and perhaps a base.
---@param prefix string
---@param members table[]
local function layout(prefix, members)
    local shown = {}
    for _, member in ipairs(members) do
        local name, label, size, display = table.unpack(member)
        local kind = size == 8 and "uint64" or prefix .. name == "adjust.cells" and "int32" or "uint32"
        table.insert(shown, { name = name, size = size, field = field(prefix .. name, kind, label, display) })
    end
    return shown
end

--- Reads the bytes from `at` up to `stop`, and raises `malformed` if it is asked for more.
local Reader = {}
Reader.__index = Reader

---@param at integer
---@param stop integer
local function reader(bytes, at, stop)
    if stop > bytes:len() or at > stop then error(malformed) end
    return setmetatable({ bytes = bytes, at = at, stop = stop }, Reader)
end

---@return integer
function Reader:left()
    return self.stop - self.at
end

---@param size integer
function Reader:take(size)
    if size > self:left() then error(malformed) end
    self.at = self.at + size
    return self.bytes(self.at - size, size)
end

--- Adds a layout's fields to `tree`, and returns their values by name.
---@param shown table[]
---@return table<string, integer>
function Reader:show(tree, shown)
    local values = {}
    for _, member in ipairs(shown) do
        local range = self:take(member.size)
        tree:add(member.field, range)
        values[member.name] = member.size <= 4 and range:uint() or nil
    end
    return values
end

local CRC = {}
for byte = 0, 255 do
    local crc = byte
    for _ = 1, 8 do
        crc = bit.bxor(bit.rshift(crc, 1), bit.band(crc, 1) * 0xedb88320)
    end
    CRC[byte] = crc
end

---@param text string
---@return number
local function crc32(text)
    local crc = bit.bnot(0)
    for at = 1, #text do
        crc = bit.bxor(bit.rshift(crc, 8), CRC[bit.band(bit.bxor(crc, text:byte(at)), 255)])
    end
    return bit.bnot(crc) % 2 ^ 32
end

local CHECKSUM = layout("", { { "checksum", "Checksum", 4, base.HEX } })
local SEAL = layout("seal.", { { "session", "Session", 3, base.HEX } })
local checksum_ok = field("checksum_ok", "uint8", "Checksum is right")
local sealed_body = field("sealed_body", "bytes", "Sealed body")
local seal_number = field("seal.number", "uint64", "Number in the session")
local seal_tag = field("seal.tag", "bytes", "Tag")
local noise = field("noise", "bytes", "Handshake message")

--- The checksum is at `stop`, and covers `before` and then all the bytes before it.
---@param stop integer
---@param before string
local function show_checksum(tree, bytes, stop, before)
    local sum = reader(bytes, stop, stop + 4):show(tree, CHECKSUM).checksum
    local is_right = crc32(before .. bytes:raw(0, stop)) == sum
    tree:add(checksum_ok, is_right and 1 or 0):set_generated()
    if not is_right then tree:add_proto_expert_info(corrupt) end
end

local function show_seal(tree, body)
    local trailer = reader(body.bytes, body.stop, body.stop + 24)
    tree:add(sealed_body, body:take(body:left()))
    trailer:show(tree, SEAL)
    tree:add(seal_number, trailer:take(5))
    tree:add(seal_tag, trailer:take(16))
end

-- A fabric.

local VERSION = layout("", { { "version", "Version", 1 } })
local EPOCHS = layout("", {
    { "from_epoch", "Sender's epoch", 4, base.HEX },
    { "to_epoch", "Receiver's epoch", 4, base.HEX },
})
local LENGTH = layout("", { { "length", "Length of the body", 2 } })
local HEADERS = {
    layout("", {
        { "from", "From node", 1 },
        { "to", "To node", 1 },
        { "fabric", "Fabric", 4, base.HEX },
        { "terms", "Terms", 4, base.HEX },
    }),
    layout("", { { "fabric", "Fabric", 4 }, { "from", "From node", 4 }, { "to", "To node", 4 } }),
}
local HELLOS = {
    layout("", { { "serial", "Serial number", 4 }, { "arbiter", "Sender's arbiter", 1 }, { "off", "Egress off", 1 } }),
    layout("", {
        { "serial", "Serial number", 4 },
        { "arbiter", "Sender's arbiter", 4 },
        { "flags", "Flags", 1, base.HEX },
        { "uplinks", "Working uplinks", 1 },
        { "dead_after", "Sender's dead_after, ms", 2 },
    }),
}
local ESSENTIALS = layout("", {
    { "has_key", "Has a key", 1 },
    { "control_vlan", "Control VLAN", 2 },
    { "data_vlan", "Data VLAN", 2 },
})
local DATA = layout("", { { "sequence", "First cell", 4 }, { "stamp", "Stamp, ns", 8 } })
local ECHO = layout("ack.", { { "echo", "Latest stamp, ns", 8 } })
local HOLE = layout("hole.", { { "start", "Hole at", 2 }, { "cells", "Hole's cells", 2 } })

local kind_field = field("kind", "uint8", "Kind", base.DEC, KINDS)
local path_field = field("path", "uint8", "Path")
local sealed_field = field("sealed", "uint8", "Sealed")
local terms_text = field("terms_text", "string", "Name and terms", base.UNICODE)
local node_name = field("name", "string", "Name", base.UNICODE)
local cell = field("cell", "bytes", "Cell")

--- The entries of a control frame by type, when a node takes `size` bytes.
---@param size integer
---@param ack_end table[]
local function entries(size, ack_end)
    local function entry(name, members)
        return { name = name, layout = layout(name .. ".", members) }
    end
    local node, number = { "node", "For node", size }, { "number", "Census number", 2 }
    return {
        entry("request", { node, { "cells", "Cells", 2 } }),
        entry("grant", { node, { "cells", "Cells", 2 } }),
        entry("census", { node, number }),
        entry("count", { node, number, { "cells", "Cells owed", 4 } }),
        entry("adjust", { node, { "cells", "Cells", 4 } }),
        entry("ack", {
            { "sender", "Cells from node", size },
            { "receiver", "Cells to node", size },
            { "sender_epoch", "Their sender's epoch", 4, base.HEX },
            { "receiver_epoch", "Their receiver's epoch", 4, base.HEX },
            { "next", "Next cell", 4 },
            { "span", "Span", 2 },
            ack_end[1],
            ack_end[2],
            { "holes", "Holes", 1 },
        }),
        entry("probed", { { "path", "Path", 1 }, { "cells", "Cells", 1 } }),
    }
end
local ENTRIES = {
    entries(1, { { "whole", "Nothing past the span", 1 }, { "echo", "Latest stamp, ns", 8 } }),
    entries(4, { { "flags", "Flags", 1, base.HEX }, { "marks", "Congestion marks", 1 } }),
}

-- Each of these shows a body, and returns its summary.
local BODIES = {}

function BODIES.announcement(tree, body, version)
    if version > 1 then body:show(tree, ESSENTIALS) end
    tree:add_packet_field(version > 1 and node_name or terms_text, body:take(body:left()), ENC_UTF_8)
    return "announcement"
end

function BODIES.control(tree, body, version)
    if version > 1 then body:show(tree, EPOCHS) end
    body:show(tree, HELLOS[version])
    local names = {}
    while body:left() > 0 do
        local start, code = body.at, body:take(1)
        local kind = ENTRIES[version][code:uint()] or error(malformed)
        local item = tree:add(code, kind.name)
        local values = body:show(item, kind.layout)
        for _ = 1, bit.rshift(values.flags or 0, 4) do body:show(item, ECHO) end
        for _ = 1, values.holes or 0 do body:show(item, HOLE) end
        item:set_len(body.at - start)
        table.insert(names, kind.name)
    end
    return #names == 0 and "hello" or table.concat(names, ", ")
end

function BODIES.data(tree, body, version)
    if version > 1 then body:show(tree, EPOCHS) end
    local first, cells = body:show(tree, DATA).sequence, math.floor(body:left() / CELL)
    while body:left() > 0 do tree:add(cell, body:take(CELL)) end
    return string.format("%d cells from %.0f", cells, first)
end

function BODIES.probe(tree, body)
    body:show(tree, EPOCHS)
    return string.format("probe of %d cells", math.floor(body:left() / CELL))
end

function BODIES.handshake(tree, body)
    tree:add(noise, body:take(body:left()))
    return "handshake"
end

---@return string
local function show_datagram(tree, bytes)
    local header = reader(bytes, 0, bytes:len())
    local version, flags = header:show(tree, VERSION).version, header:take(1)
    local kind, is_sealed = bit.band(flags:uint(), 15), flags:uint() >= 128
    tree:add(kind_field, flags, kind)
    local ends, length
    if version == 1 then
        ends = header:show(tree, HEADERS[1])
        header:show(tree, EPOCHS)
        length = header:show(tree, LENGTH).length
    else
        tree:add(path_field, flags, bit.band(bit.rshift(flags:uint(), 4), 7))
        tree:add(sealed_field, flags, is_sealed and 1 or 0)
        length = header:show(tree, LENGTH).length
        ends = header:show(tree, HEADERS[2])
    end
    local name, body = KINDS[kind] or error(malformed), reader(bytes, header.at, header.at + length)
    local summary = "sealed " .. name
    if is_sealed then
        show_seal(tree, body)
    else
        summary = BODIES[name](tree, body, version)
        show_checksum(tree, bytes, body.stop, "")
    end
    local to = name == "announcement" and "all" or string.format("%.0f", ends.to)
    return string.format("%.0f to %s: %s", ends.from, to, summary)
end

-- A network's link.

local ETHERNET_HEADER, CHANNELS = 14, 32
local ORIGIN = layout("link.", {
    { "terms", "Terms", 4, base.HEX },
    { "switch", "From switch", 4 },
    { "port", "Its link", 1 },
})
local STATUS = layout("link.", {
    { "serial", "Serial number", 4 },
    { "end", "End of its packets", 4 },
    { "expected", "Next packet expected", 4 },
    { "ping", "Ping", 4 },
    { "echo", "Echo", 4 },
    { "packets", "Packets", 2 },
    { "window", "Window", 2 },
    { "flags", "Flags", 1, base.HEX },
    { "round", "Round", 1 },
    { "missed_in", "Missed in round", 1 },
})
local PACKET = layout("packet.", {
    { "flags", "Flags", 1, base.HEX },
    { "level", "Level", 1 },
    { "taken", "Links crossed", 1 },
    { "ahead", "Links ahead", 1 },
    { "length", "Length of the host's frame", 2 },
    { "from", "From endpoint", 4 },
    { "to", "To endpoint", 4 },
    { "age", "Age, ns", 4 },
    { "waited", "Time in queues, ns", 4 },
})
local OUTPUT = layout("packet.", { { "route", "Output port", 1 } })
local HEALTH = layout("packet.", { { "slow", "Slow links", 4, base.HEX }, { "flushes", "Flushes", 4, base.HEX } })

--- `words` names the packet's fields. Each takes 4 bytes, unless a colon and its size follow.
---@param name string
---@param words string
local function packet(name, words)
    local members = {}
    for word, size in words:gmatch("([%a_]+):?(%d?)") do
        table.insert(members, { word, word, tonumber(size) or 4 })
    end
    return { name = name, layout = layout("packet.", members) }
end
local PACKETS = {
    [0] = packet("granted", "flow:8 base number"),
    packet("speculative", "flow:8 base number"),
    packet("broadcast", "flow:8 base number last view ticket"),
    packet("reservation", "flow:8 base end mean_length"),
    packet("grant", "flow:8 end delay"),
    packet("ack", "flow:8 end"),
    packet("refusal", "flow:8 number"),
    packet("verdict", "ticket number"),
    packet("bulletin", "switch version down:8"),
    packet("probe", "probe"),
    packet("report", "probe switch wait hop:1 input:1 output:1 hop_level:1"),
}
local form_field = field("link.form", "uint8", "Form", base.DEC, FORMS)
local room = field("link.room", "bytes", "Room in each virtual channel")
local packet_kind = field("packet.kind", "string", "Kind")
local cargo = field("packet.frame", "bytes", "The host's frame")

---@param version integer
---@return string
local function show_packets(tree, body, version)
    body:show(tree, EPOCHS)
    local count, names = body:show(tree, STATUS).packets, {}
    tree:add(room, body:take(CHANNELS))
    for _ = 1, count do
        local start, code = body.at, body:take(1)
        local kind = PACKETS[code:uint()] or error(malformed)
        local item = tree:add(packet_kind, code, kind.name)
        local values = body:show(item, PACKET)
        for _ = 1, values.ahead do body:show(item, OUTPUT) end
        body:show(item, kind.layout)
        if kind.name == "bulletin" and version > 1 then body:show(item, HEALTH) end
        if values.length > 0 then item:add(cargo, body:take(values.length)) end
        item:set_len(body.at - start)
        table.insert(names, kind.name)
    end
    return count == 0 and "status" or table.concat(names, ", ")
end

---@return string
local function show_link_frame(tree, bytes, info)
    local header = reader(bytes, 0, bytes:len())
    local version, word = header:show(tree, VERSION).version, header:take(2)
    local form = version > 1 and bit.rshift(word:uint(), 14) or 0
    tree:add(form_field, word, form)
    local origin, summary = header:show(tree, ORIGIN), FORMS[form] or error(malformed)
    local body = reader(bytes, header.at, word:uint() - form * 2 ^ 14 - ETHERNET_HEADER)
    if summary == "open" then
        summary = show_packets(tree, body, version)
        local ethernet = tostring(info.dl_dst) .. tostring(info.dl_src) .. "88b5"
        show_checksum(tree, bytes, body.stop, ByteArray.new((ethernet:gsub(":", ""))):raw())
    elseif summary == "sealed" then
        show_seal(tree, body)
    else
        BODIES.handshake(tree, body)
    end
    return string.format("switch %.0f link%d: %s", origin.switch, origin.port, summary)
end

local function register(protocol, show)
    function protocol.dissector(bytes, info, root)
        if bytes:len() == 0 or not HEADERS[bytes(0, 1):uint()] then return 0 end
        info.cols.protocol = "osmosis"
        local tree = root:add(protocol, bytes())
        local is_whole, outcome = pcall(show, tree, bytes, info)
        if is_whole then
            info.cols.info = outcome
        elseif rawequal(outcome, malformed) then
            tree:add_proto_expert_info(malformed)
        else
            error(outcome)
        end
        return bytes:len()
    end
end

fabric.fields = fields
register(fabric, show_datagram)
register(link, show_link_frame)
DissectorTable.get("ethertype"):add(FABRIC_ETHERTYPE, fabric)
DissectorTable.get("ethertype"):add(LINK_ETHERTYPE, link)
DissectorTable.get("udp.port"):add(UDP_PORT, fabric)
