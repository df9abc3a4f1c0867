-- A Wireshark dissector for OCP MRC 1.0, from mrcnic. SPDX-License-Identifier: BSD-2-Clause
-- Its fields have the names that `mrcnic decode --json` gives them.

local mrc = Proto("mrc", "Multipath Reliable Connection")

local MRC_PORT, ROCE_PORT = 4971, 4791
local BTH_BYTES, ICRC_BYTES, PSNS = 12, 4, 0x1000000

mrc.prefs.port = Pref.uint("UDP port", MRC_PORT, "MRC's opcodes are also recognised on RoCE's port, 4791")
mrc.prefs.trimmed_dscp = Pref.uint("DSCP of a trimmed packet", 49, "In the outermost IP header")
mrc.prefs.trimmed_last_hop_dscp = Pref.uint("DSCP of a packet trimmed at the last hop", 51, "Likewise")
mrc.prefs.check_icrc = Pref.bool("Check the iCRC", true, "Turn it off to load a large capture sooner")

local OPCODES = {
    [0xC6] = "Write First", [0xC7] = "Write Middle", [0xC8] = "Write Last",
    [0xC9] = "Write Last with Immediate", [0xCA] = "Write Only", [0xCB] = "Write Only with Immediate",
    [0xD1] = "ACK", [0xD8] = "Endpoint Request", [0xD9] = "Endpoint Response",
    [0xDC] = "SACK", [0xDD] = "NACK", [0xDE] = "Probe",
}
local SYNDROMES = {
    [0x1F] = "ACK", [0x61] = "NAK: invalid request", [0x62] = "NAK: remote access error",
    [0x63] = "NAK: remote operation error",
}
local REASONS = {
    [0x01] = "trimmed", [0x02] = "trimmed at the last hop", [0x06] = "no bitmap", [0x07] = "no packet buffer",
    [0x0A] = "no resource", [0x0B] = "PSN out of window", [0x19] = "unexpected event",
}
local MARKS = { [0] = "none", [1] = "skip once", [2] = "always skip" }
local OPERATIONS = { [0] = "port status", [1] = "EV probe" }

-- Fields

local fields = {}

local function declare(field)
    fields[#fields + 1] = field
    return field
end

-- A field of `size` bytes, `at` that offset in its header.
local function number(name, label, at, size, options)
    options = options or {}
    local make = ProtoField[(options.signed and "int" or "uint") .. 8 * size]
    local field = make("mrc." .. name, label, options.hex and base.HEX or base.DEC, options.names, options.mask)
    return { field = declare(field), at = at, size = size }
end

local function timestamp(at) return number("tx_timestamp", "Timestamp", at, 2) end
local function vendor() return number("vendor_info", "Vendor information", 3, 1, { hex = true }) end
local function entropy() return number("entropy", "Entropy", 4, 4, { hex = true }) end
local function spdcid() return number("spdcid", "Source PDC", 8, 2) end
local function dpdcid() return number("dpdcid", "Destination PDC", 10, 2) end
local function cc_type() return number("cc_type", "CC type", 16, 1, { mask = 0xF0 }) end
local function cc_flags() return number("cc_fl", "CC flags", 16, 1, { mask = 0x0F }) end
local function tsr(at) return number("tsr", "Timestamp resolution", at, 1, { mask = 0x80 }) end
local function ftype(at) return number("ftype", "Timestamp type", at, 1, { mask = 0x0F }) end
local function operation(mask)
    return number("endpoint_op", "Operation", 1, 1, { names = OPERATIONS, mask = mask })
end

local function header(name, label, size, members)
    return { field = declare(ProtoField.none("mrc." .. name, label)), size = size, members = members }
end

local BTH = header("bth", "Base Transport Header", BTH_BYTES, {
    number("opcode", "Opcode", 0, 1, { hex = true, names = OPCODES }),
    number("pad_count", "Pad count", 1, 1, { mask = 0x30 }),
    number("pkey", "Partition key", 2, 2, { hex = true }),
    number("dest_qp", "Destination QP", 5, 3),
    number("ack_req", "Acknowledge request", 8, 1, { mask = 0x80 }),
    number("rtx", "Retransmission", 8, 1, { mask = 0x20 }),
    number("ts", "Has a TSETH", 8, 1, { mask = 0x10 }),
    number("psn", "PSN", 9, 3),
})
local METH = header("meth", "Message Header (METH)", 4, {
    number("rqmsn", "Receive queue MSN", 0, 2), number("msn", "MSN", 2, 2),
})
local TSETH = header("tseth", "Timestamp Header (TSETH)", 4, { timestamp(0), tsr(2), ftype(3) })
local RETH = header("reth", "RDMA Header (RETH)", 16, {
    number("va", "Virtual address", 0, 8, { hex = true }),
    number("r_key", "Remote key", 8, 4, { hex = true }),
    number("dma_len", "Length of the message", 12, 4),
})
local IMMDT = header("immdt", "Immediate Data", 4, { number("imm", "Immediate", 0, 4, { hex = true }) })
local AETH = header("aeth", "ACK Header (AETH)", 4, {
    number("syndrome", "Syndrome", 0, 1, { hex = true, names = SYNDROMES }), number("aeth_msn", "MSN", 1, 3),
})
local SETH = header("seth", "SACK Header (SETH)", 28, {
    number("m", "Congestion mark", 1, 1, { names = MARKS, mask = 0x60 }),
    number("pr", "Answers a probe", 1, 1, { mask = 0x02 }),
    number("ack_psn_offset", "Offset of the acknowledged PSN", 2, 2, { signed = true }),
    entropy(), spdcid(), dpdcid(),
    number("cack_psn", "Cumulative PSN", 13, 3),
    cc_type(), cc_flags(),
    number("mpr", "MPR, in units of 128", 17, 1),
    number("sack_offset", "Offset of the bitmap", 18, 2, { signed = true }),
    number("sack_bitmap", "Bitmap", 20, 8, { hex = true }),
})
local CC_STATE = header("cc_state", "Congestion State", 8, {
    timestamp(0),
    number("ooo_count", "Packets out of order", 2, 2, { mask = 0x7FFF }),
    number("restore_cwnd", "Restore the window", 4, 1, { mask = 0x80 }),
    number("rcv_cwnd_pen", "Window penalty", 4, 1, { mask = 0x7F }),
    number("rcvd_bytes", "Bytes received, in units of 256", 5, 3),
})
local NETH = header("neth", "NACK Header (NETH)", 20, {
    number("nack_reason", "Reason", 2, 1, { hex = true, names = REASONS }),
    vendor(), entropy(), spdcid(), dpdcid(), number("nack_psn", "PSN", 13, 3), cc_type(), cc_flags(), timestamp(18),
})
local PROBE_ID = number("probe_id", "Probe", 4, 2)
local PETH = header("peth", "Probe Header (PETH)", 16, {
    vendor(), PROBE_ID, spdcid(), dpdcid(), timestamp(12), tsr(14), ftype(15),
})
local ERTH = header("erth", "Endpoint Request Header (ERTH)", 16, {
    operation(0x03), vendor(), number("port_status_mask", "Ports that are up", 4, 4, { hex = true }),
    timestamp(12), tsr(14), ftype(15),
})
local EETH = header("eeth", "Endpoint Response Header (EETH)", 36, { operation(0x0C), timestamp(28) })

local CONTROL = {
    [0xD1] = { AETH }, [0xD8] = { ERTH }, [0xD9] = { EETH }, [0xDC] = { SETH, CC_STATE }, [0xDD] = { NETH },
    [0xDE] = { PETH },
}

local f = {
    trimmed = declare(ProtoField.uint8("mrc.trimmed", "Trimmed")),
    usid = declare(ProtoField.uint16("mrc.usid", "SRv6 uSID still to be followed", base.HEX)),
    ack_psn = declare(ProtoField.uint24("mrc.ack_psn", "Acknowledged PSN")),
    sacked_psn = declare(ProtoField.uint24("mrc.sacked_psn", "Received PSN")),
    payload = declare(ProtoField.bytes("mrc.payload", "Payload")),
    rest = declare(ProtoField.bytes("mrc.rest", "Other bytes")),
    icrc = declare(ProtoField.uint32("mrc.icrc", "iCRC", base.HEX)),
    icrc_ok = declare(ProtoField.uint8("mrc.icrc_ok", "iCRC is right")),
}
mrc.fields = fields

local function note(name, text, group, severity)
    return ProtoExpert.new("mrc." .. name, text, expert.group[group], expert.severity[severity])
end
local notes = {
    icrc = note("bad_icrc", "Wrong iCRC", "CHECKSUM", "ERROR"),
    length = note("bad_length", "The length does not fit the opcode", "MALFORMED", "ERROR"),
    opcode = note("bad_opcode", "Not an opcode of MRC 1.0", "PROTOCOL", "WARN"),
    trimmed = note("was_trimmed", "Trimmed by a switch: the UDP length is the whole packet's", "SEQUENCE", "NOTE"),
}
mrc.experts = { notes.icrc, notes.length, notes.opcode, notes.trimmed }

-- The IP headers. A packet ends where its IP length says: a trim NACK has another packet's UDP length.

local ipv4_length, ipv6_length = Field.new("ip.len"), Field.new("ipv6.plen")

-- The frame, where the inner IP header and any SRv6 header start, where the packet ends, and its outer DSCP.
local function envelope()
    local v4, v6 = { ipv4_length() }, { ipv6_length() }
    local last4, last6, outer = v4[#v4], v6[#v6], v6[#v6 - 1]
    if last4 and not (last6 and last6.offset > last4.offset) then
        local frame, ip = last4.source, last4.offset - 2
        return frame, ip, nil, ip + last4.value, frame(ip + 1, 1):bitfield(0, 6)
    elseif last6 then
        local frame, ip = last6.source, last6.offset - 4
        local stop, following = ip + 40 + last6.value, outer and frame(outer.offset + 2, 1):uint()
        if following ~= 41 and following ~= 43 then return frame, ip, nil, stop, frame(ip, 2):bitfield(4, 6) end
        local srv6 = outer.offset - 4
        return frame, ip, srv6, math.min(stop, srv6 + 40 + outer.value), frame(srv6, 2):bitfield(4, 6)
    end
end

-- The iCRC

local CRC_TABLE = {}
for byte = 0, 255 do
    local crc = byte
    for _ = 1, 8 do crc = bit.bxor(bit.rshift(crc, 1), bit.band(crc, 1) * 0xEDB88320) end
    CRC_TABLE[byte] = crc
end

-- The bits that are read as ones, by their offset in the IP header.
local ONES = {
    [4] = { [1] = 0xFF, [8] = 0xFF, [10] = 0xFF, [11] = 0xFF },
    [6] = { [0] = 0x0F, [1] = 0xFF, [2] = 0xFF, [3] = 0xFF, [7] = 0xFF },
}

local function icrc_is_right(frame, ip, bth, stop)
    local bytes, crc = frame:raw(ip, stop - ip), -1
    local ones, udp = ONES[frame(ip, 1):bitfield(0, 4)] or {}, bth - 8 - ip
    local band, bxor, rshift = bit.band, bit.bxor, bit.rshift
    for at = -8, #bytes - 1 do
        local byte = 0xFF
        if at >= 0 and at ~= udp + 6 and at ~= udp + 7 and at ~= udp + 12 then byte = bytes:byte(at + 1) end
        if ones[at] then byte = bit.bor(byte, ones[at]) end
        crc = bxor(rshift(crc, 8), CRC_TABLE[band(bxor(crc, byte), 0xFF)])
    end
    return bit.tobit(crc) == bit.tobit(0xDEBB20E3)
end

-- A packet

local function add_header(tree, layout, range)
    local branch = tree:add(layout.field, range)
    for _, member in ipairs(layout.members) do branch:add(member.field, range(member.at, member.size)) end
    return branch
end

-- Bit 0 of the bitmap stands for cack_psn + sack_offset. Returns the received PSNs as runs, in words.
local function add_sack(tree, seth)
    local cack, bitmap, runs, first = seth(13, 3):uint(), seth(20, 8), {}, nil
    if seth(1, 1):bitfield(6, 1) == 1 then
        tree:add(PROBE_ID.field, seth(2, 2))
    else
        tree:add(f.ack_psn, seth(2, 2), (cack + seth(2, 2):int()) % PSNS):set_generated()
    end
    local function psn(index) return (cack + seth(18, 2):int() + index) % PSNS end
    local branch
    for index = 0, 64 do
        if index < 64 and bitmap:bitfield(63 - index, 1) == 1 then
            branch = branch or tree:add(bitmap, "Received PSNs")
            branch:add(f.sacked_psn, bitmap, psn(index)):set_generated()
            first = first or index
        elseif first then
            runs[#runs + 1] = psn(first) .. (first < index - 1 and "-" .. psn(index - 1) or "")
            first = nil
        end
    end
    if not branch then return "" end
    branch:append_text(": " .. table.concat(runs, ",")):set_generated()
    return " SACKed=" .. table.concat(runs, ",")
end

-- The headers after the BTH, and whether a payload follows them. Nothing for an unknown opcode.
local function headers_of(opcode, has_timestamp)
    if CONTROL[opcode] or not OPCODES[opcode] then return CONTROL[opcode], false end
    local layouts = has_timestamp and { METH, TSETH, RETH } or { METH, RETH }
    if opcode == 0xC9 or opcode == 0xCB then layouts[#layouts + 1] = IMMDT end
    return layouts, true
end

-- Adds the headers that lie before `stop`. Returns where they end, whether that is all, and words for them.
local function add_headers(tree, layouts, frame, at, stop)
    local words = ""
    for _, layout in ipairs(layouts) do
        if at + layout.size > stop then return at, false, words end
        local range = frame(at, layout.size)
        local branch = add_header(tree, layout, range)
        if layout == SETH then words = add_sack(branch, range) end
        if layout == NETH then words = " (" .. (REASONS[range(2, 1):uint()] or "unknown reason") .. ")" end
        if layout == AETH and range(0, 1):uint() >= 0x20 then
            words = " (" .. (SYNDROMES[range(0, 1):uint()] or "NAK") .. ")"
        end
        if layout == METH then words = " MSN=" .. range(2, 2):uint() end
        at = at + layout.size
    end
    return at, true, words
end

-- What follows the BTH at `start`. Returns words for the Info column.
local function add_body(tree, frame, ip, start, stop, trimmed)
    local bth, captured = frame(start, BTH_BYTES), math.min(stop, frame:len())
    local layouts, has_payload = headers_of(bth(0, 1):uint(), bth(8, 1):bitfield(3, 1) == 1)
    local body_end = trimmed and captured or stop - ICRC_BYTES
    local at, whole, words = add_headers(tree, layouts or {}, frame, start + BTH_BYTES, math.min(body_end, captured))
    local spare = body_end - at - (has_payload and bth(1, 1):bitfield(2, 2) or 0)
    local fits = whole and (has_payload and spare >= 0 and (stop - start) % 4 == 0 or not has_payload and spare == 0)
    local is_payload = has_payload and fits and not trimmed
    local shown = math.min(is_payload and at + spare or body_end, captured) - at
    if shown > 0 then tree:add(is_payload and f.payload or f.rest, frame(at, shown)) end
    if is_payload then words = words .. " Len=" .. spare end
    if not layouts then tree:add_proto_expert_info(notes.opcode) end
    if trimmed then
        tree:add_proto_expert_info(notes.trimmed)
        return words .. " [Trimmed]"
    end
    if stop > frame:reported_len() or (layouts and not fits and stop == captured) then
        tree:add_proto_expert_info(notes.length)
        words = words .. " [Bad length]"
    end
    if stop > captured or body_end < start + BTH_BYTES then return words end
    local item = tree:add(f.icrc, frame(body_end, ICRC_BYTES))
    if not mrc.prefs.check_icrc then return words end
    local right = icrc_is_right(frame, ip, start, stop)
    item:add(f.icrc_ok, right and 1 or 0):set_generated()
    if not right then item:add_proto_expert_info(notes.icrc) end
    return right and words or words .. " [Bad iCRC]"
end

local udp_ports = DissectorTable.get("udp.port")
local roce = udp_ports:get_dissector(ROCE_PORT)

function mrc.dissector(payload, pinfo, root)
    if payload:len() == 0 then return 0 end
    local opcode = payload(0, 1):uint()
    if opcode < 0xC0 or opcode > 0xDF then return roce and roce:call(payload, pinfo, root) or 0 end
    local frame, ip, srv6, stop, dscp = envelope()
    local start = payload:offset()
    if not frame or start < ip + 28 or start + BTH_BYTES > math.min(stop, frame:len()) then return 0 end

    local bth = frame(start, BTH_BYTES)
    local tree = root:add(mrc, frame(start, math.min(stop, frame:len()) - start))
    local trimmed = dscp == mrc.prefs.trimmed_dscp or dscp == mrc.prefs.trimmed_last_hop_dscp
    tree:add(f.trimmed, trimmed and 1 or 0):set_generated()
    for at = 28, srv6 and 38 or 0, 2 do
        if frame(srv6 + at, 2):uint() == 0 then break end
        tree:add(f.usid, frame(srv6 + at, 2))
    end
    add_header(tree, BTH, bth)
    local summary = string.format(
        "%s QP=%d PSN=%d%s%s", OPCODES[opcode] or string.format("Opcode 0x%02x", opcode), bth(5, 3):uint(),
        bth(9, 3):uint(), add_body(tree, frame, ip, start, stop, trimmed),
        bth(8, 1):bitfield(2, 1) == 1 and " [Retransmission]" or ""
    )
    tree:append_text(", " .. summary)
    pinfo.cols.protocol = "MRC"
    pinfo.cols.info = summary
    return payload:len()
end

local port = MRC_PORT
udp_ports:add(port, mrc)
udp_ports:add(ROCE_PORT, mrc)

function mrc.prefs_changed()
    if mrc.prefs.port == port or mrc.prefs.port == 0 or mrc.prefs.port > 0xFFFF then return end
    if port ~= ROCE_PORT then udp_ports:remove(port, mrc) end
    port = mrc.prefs.port
    udp_ports:add(port, mrc)
end

-- Link retry: a tag after the MAC addresses, in this project's own format

local llr = Proto("mrcnic_llr", "Link retry of mrcnic")
local LLR_ETHERTYPE, LLR_KINDS = 0x88B6, { [0] = "Data", [1] = "ACK", [2] = "NACK", [3] = "INIT" }
local llr_kind = ProtoField.uint16("mrcnic_llr.kind", "Kind", base.DEC, LLR_KINDS, 0xC000)
local llr_number = ProtoField.uint16("mrcnic_llr.number", "Number", base.DEC, nil, 0x3FFF)
llr.fields = { llr_kind, llr_number }
local ethertypes = DissectorTable.get("ethertype")

function llr.dissector(payload, pinfo, root)
    if payload:len() < 4 then return 0 end
    local tag = payload(0, 2)
    local tree, kind = root:add(llr, tag), tag:bitfield(0, 2)
    tree:add(llr_kind, tag)
    tree:add(llr_number, tag)
    if kind == 0 then
        ethertypes:try(payload(2, 2):uint(), payload(4):tvb(), pinfo, root)
    else
        pinfo.cols.protocol = "LLR"
        pinfo.cols.info = LLR_KINDS[kind] .. " " .. tag:bitfield(2, 14)
    end
    return payload:len()
end

ethertypes:add(LLR_ETHERTYPE, llr)
