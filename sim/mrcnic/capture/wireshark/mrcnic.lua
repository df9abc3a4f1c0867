-- A Wireshark dissector for OCP MRC 1.0 and Ultra Ethernet, from mrcnic. SPDX-License-Identifier: BSD-2-Clause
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
local TELEMETRY = number("telemetry", "32 plus the load in the CSIG tag", 0, 1, { mask = 0x3F })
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

local function crc_table(polynomial)
    local entries = {}
    for byte = 0, 255 do
        local crc = byte
        for _ = 1, 8 do crc = bit.bxor(bit.rshift(crc, 1), bit.band(crc, 1) * polynomial) end
        entries[byte] = crc
    end
    return entries
end

local CRC_TABLE = crc_table(0xEDB88320)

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
    if seth(0, 1):bitfield(2, 6) > 0 then tree:add(TELEMETRY.field, seth(0, 1)) end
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

-- Credit flow control: a MAC control frame of this project's own. Wireshark's dissector keeps all others.

local cbfc = Proto("mrcnic_cbfc", "Credit flow control of mrcnic")
local MAC_CONTROL, CREDIT_START = 0x8808, "\255\254\2\77\82"
local CREDITS = {
    { field = ProtoField.uint8("mrcnic_cbfc.asks", "Asks for a report", base.DEC, nil, 0x80), at = 5, size = 1 },
    { field = ProtoField.uint8("mrcnic_cbfc.dscp", "DSCP", base.DEC, nil, 0x3F), at = 5, size = 1 },
    { field = ProtoField.uint32("mrcnic_cbfc.consumed", "Credits consumed", base.DEC, nil, 0xFFFFF), at = 6, size = 4 },
    { field = ProtoField.uint32("mrcnic_cbfc.freed", "Credits freed", base.DEC, nil, 0xFFFFF), at = 10, size = 4 },
}
cbfc.fields = { CREDITS[1].field, CREDITS[2].field, CREDITS[3].field, CREDITS[4].field }
local mac_control = ethertypes:get_dissector(MAC_CONTROL)

function cbfc.dissector(payload, pinfo, root)
    if payload:len() < 14 or payload:raw(0, 5) ~= CREDIT_START then return mac_control:call(payload, pinfo, root) end
    add_header(root, { field = cbfc, members = CREDITS }, payload(0, 14))
    pinfo.cols.protocol = "CBFC"
    pinfo.cols.info = string.format(
        "DSCP=%d Consumed=%d Freed=%d", payload(5, 1):bitfield(2, 6), payload(6, 4):bitfield(12, 20),
        payload(10, 4):bitfield(12, 20)
    )
    return payload:len()
end

ethertypes:add(MAC_CONTROL, cbfc)

-- Routing notifications, which pass between mrcnic's switches

do
    local arn = Proto("mrcnic_arn", "mrcnic routing notification")
    local kind = ProtoField.uint8("mrcnic_arn.arn_type", "Type", base.DEC, { [3] = "failure" })
    local first_row = ProtoField.uint32("mrcnic_arn.first_row", "First row")
    local lost_row = ProtoField.uint32("mrcnic_arn.lost_rows", "Lost row")
    arn.fields = { kind, first_row, lost_row }

    function arn.dissector(body, pinfo, root)
        if body:len() < 12 or body:raw(0, 4) ~= "\3\0\255\64" then return 0 end
        local tree, rows = root:add(arn, body(0, 12)), {}
        tree:add(kind, body(0, 1))
        tree:add(first_row, body(4, 4))
        for place = 0, 31 do
            if body(8, 4):bitfield(31 - place, 1) == 1 then
                rows[#rows + 1] = (body(4, 4):uint() + place) % 0x100000000
                tree:add(lost_row, body(8, 4), rows[#rows])
            end
        end
        pinfo.cols.protocol = "ARN"
        pinfo.cols.info = "Lost rows " .. table.concat(rows, ",")
        return body:len()
    end

    DissectorTable.get("ethertype"):add(0x88B5, arn)
end

-- The tag of mrcnic's scheduled fabric, which stands in the source address between two leaves

do
    local KINDS = { [0xF1] = "Data", [0xF3] = "Request", [0xF5] = "Grant", [0xF7] = "Empty" }
    local scheduled, source = Proto("mrcnic_scheduled", "mrcnic scheduled fabric"), Field.new("eth.src")
    local kind = ProtoField.uint8("mrcnic_scheduled.kind", "Kind", base.HEX, KINDS)
    local turn = ProtoField.uint8("mrcnic_scheduled.turn", "Turn among the uplinks")
    local slot = ProtoField.uint16("mrcnic_scheduled.slot", "Slot")
    local request = ProtoField.uint16("mrcnic_scheduled.request_number", "Request")
    local left = ProtoField.uint16("mrcnic_scheduled.cells_left", "Cells to the container's end")
    scheduled.fields = { kind, turn, slot, request, left }

    function scheduled.dissector(_, pinfo, root)
        local address = source()
        local tag = address and address.range
        local name = tag and KINDS[tag(0, 1):uint()]
        if not name then return end
        local tree = root:add(scheduled, tag)
        tree:add(kind, tag(0, 1))
        if name ~= "Request" then tree:add(slot, tag(2, 2)) end
        if name == "Data" then
            tree:add(turn, tag(1, 1))
            tree:add(left, tag(4, 2))
            return
        end
        if name ~= "Empty" then tree:add(request, tag(4, 2)) end
        pinfo.cols.protocol = "Scheduled"
        pinfo.cols.info = name
    end

    register_postdissector(scheduled)
end

-- Ultra Ethernet, as open encoders write it. A Wireshark that has a dissector of its own keeps that.

local has_own, own = pcall(Dissector.get, "uet")
if has_own and own then return end

local uet = Proto("uet", "Ultra Ethernet Transport")
local UET_PORT, UET_PROTOCOL, CRC_BYTES = 4793, 253, 4

local NAMES = {
    pds_type = {
        "Encrypted", "RUD request", "ROD request", "RUDI request", "RUDI response", "UUD request", "ACK", "ACK_CC",
        "ACK_CCX", "NACK", "Control", "NACK_CCX", "RUD request with CC state", "ROD request with CC state",
    },
    ctl_type = {
        [0] = "no-op", "ACK request", "clear", "clear request", "close", "close request", "probe", "credit",
        "credit request", "negotiation",
    },
    nack_code = {
        "trimmed", "trimmed at the last hop", [0x04] = "no context", [0x06] = "no bitmap", [0x07] = "no packet buffer",
        [0x08] = "no room for a response", [0x0A] = "no resource", [0x0B] = "out of window", [0x0E] = "bad dpdcid",
        [0x0F] = "header mismatch", [0x12] = "not received", [0x15] = "invalid syn", [0x16] = "wrong mode",
        [0x19] = "unexpected event",
    },
    return_code = {
        [0] = "null", "OK", "bad generation", [0x06] = "unsupported operation", [0x07] = "unsupported size",
        [0x19] = "bad index", [0x1A] = "bad PID", [0x1B] = "bad job", [0x1C] = "bad key", [0x1D] = "bad address",
        [0x22] = "too long", [0x23] = "initiator error",
    },
}

local uet_fields, named = {}, {}

local function uet_field(name, kind, ...)
    if not named[name] then
        named[name] = ProtoField[kind]("uet." .. name, name, ...)
        uet_fields[#uet_fields + 1] = named[name]
    end
    return named[name]
end

-- Whole bytes of a header, as `name:bits` from the first bit on. `-` before the bits is a sign.
local function part(text)
    local members, bits = {}, 0
    for name, sign, width in text:gmatch("([%w_]*):(-?)(%d+)") do
        width = tonumber(width)
        if name ~= "" then
            local kind = width > 32 and "uint64" or sign == "-" and "int32" or "uint32"
            uet_field(name, kind, width > 32 and base.HEX or base.DEC, NAMES[name])
            members[#members + 1] = { name = name, at = bits, width = width, signed = sign == "-" }
        end
        bits = bits + width
    end
    return { size = math.floor(bits / 8), members = members }
end

local FIRST = "pds_type:5 next_hdr:4 "
local OPERATION = ":2 opcode:6 ver:2 dc:1 ie:1 rel:1 hd:1 eom:1 som:1 "
local ADDRESS = "ri_generation:8 job_id:24 :4 pid_on_fep:12 :4 resource_index:12 buffer_offset:64 "
local SHORT, OUTCOME = OPERATION .. ":2 request_length:14 " .. ADDRESS, "list:2 opcode:6 ver:2 return_code:6 "
local P = {
    request = part(FIRST .. ":2 retx:1 ar:1 syn:1 :2 clear_psn_offset:-16 psn:32 spdcid:16"),
    control = part("pds_type:5 ctl_type:4 :1 isrod:1 retx:1 ar:1 syn:1 :2 probe_opaque:16 psn:32 spdcid:16"),
    destination = { [0] = part("dpdcid:16"), part("pdc_info:4 psn_offset:12") },
    credit_target = part("ccc_id:8 credit_target:24"),
    ctl_payload = part("ctl_payload:32"),
    ack = part(FIRST .. ":1 m:1 retx:1 p:1 req:2 :1"),
    cause = { [0] = part("ack_psn_offset:-16"), part("probe_opaque:16") },
    cack = part("cack_psn:32 spdcid:16 dpdcid:16"),
    sack = part("cc_type:4 :4 mpr:8 sack_psn_offset:-16 sack_bitmap:64"),
    state = {
        [0] = part("service_time:16 restore_cwnd:1 rcv_cwnd_pend:7 rcvd_bytes:24 ooo_count:16"),
        part("credit:24 :24 ooo_count:16"),
    },
    other_state = part("cc_state:64"),
    more_state = part("ccx_state:64"),
    nack = part(
        FIRST .. ":1 m:1 retx:1 nt:1 :3 nack_code:8 vendor_code:8 nack_psn:32 spdcid:16 dpdcid:16 nack_payload:32"
    ),
    rudi = part(FIRST .. ":1 m:1 retx:1 :20 pkt_id:32"),
    uud = part(FIRST .. ":23"),
    unknown = part("pds_type:5 :3"),
    ses = {
        part(SHORT),
        part(SHORT .. "initiator:32 match_bits:64"),
        part(OPERATION .. "message_id:16 " .. ADDRESS .. "initiator:32 match_bits:64"),
        part(OUTCOME .. "message_id:16 ri_generation:8 job_id:24 modified_length:32"),
        part(
            OUTCOME .. "message_id:16 :8 job_id:24 read_request_message_id:16 :2 payload_length:14 "
                .. "modified_length:32 message_offset:32"
        ),
        part(OUTCOME .. ":2 payload_length:14 :8 job_id:24 original_request_psn:32"),
    },
    extent = {
        [0] = part(":18 payload_length:14 message_offset:32 request_length:32"),
        part("header_data:64 request_length:32"),
    },
    atomic = part("atomic_opcode:8 atomic_datatype:8 atomic_control:8 :8"),
    eager = part(
        "eager_length:32 read_ri_generation:8 read_pid_on_fep:12 read_resource_index:12 read_offset:64 read_key:64"
    ),
}
for name, kind in pairs({ entropy = "uint16", trimmed = "uint8", crc_ok = "uint8", payload = "bytes", rest = "bytes" }) do
    uet_field(name, kind)
end
uet_field("crc", "uint32", base.HEX)
uet.fields = uet_fields

local bad_crc = ProtoExpert.new("uet.bad_crc", "Wrong CRC", expert.group.CHECKSUM, expert.severity.ERROR)
local bad_length = ProtoExpert.new("uet.bad_length", "The headers do not fit", expert.group.MALFORMED, expert.severity.ERROR)
uet.experts = { bad_crc, bad_length }

-- `take` adds a part's fields to `h`, and says whether the packet holds it.
local function take_pds(take, h, kind)
    if kind == 2 or kind == 3 or kind == 13 or kind == 14 then
        return take(P.request) and take(P.destination[h.syn]) and (kind < 13 or take(P.credit_target))
    elseif kind >= 7 and kind <= 9 then
        return take(P.ack) and take(P.cause[h.p]) and take(P.cack)
            and (kind == 7 or take(P.sack) and take(P.state[h.cc_type] or P.other_state))
            and (kind ~= 9 or take(P.more_state))
    elseif kind == 10 or kind == 12 then
        return take(P.nack) and (kind == 10 or take(P.other_state) and take(P.more_state))
    elseif kind == 11 then
        return take(P.control) and take(P.destination[h.syn]) and take(P.ctl_payload)
    end
    return take((kind == 4 or kind == 5) and P.rudi or kind == 6 and P.uud or P.unknown)
end

local ATOMICS, RENDEZVOUS = { [3] = true, [4] = true, [13] = true, [14] = true }, { [6] = true, [10] = true }

local function take_ses(take, h)
    local kind = h.next_hdr
    return not P.ses[kind] or take(P.ses[kind]) and (kind ~= 3 or take(P.extent[h.som]))
        and (kind > 3 or not ATOMICS[h.opcode] or take(P.atomic))
        and (kind ~= 3 or not RENDEZVOUS[h.opcode] or take(P.eager))
end

local CRC32C_TABLE = crc_table(0x82F63B78)

-- From the IP source address on, with any UDP checksum read as 0.
local function crc_is_right(frame, ip, checksum, stop)
    local from, crc = ip + (frame(ip, 1):bitfield(0, 4) == 4 and 12 or 8), -1
    local bytes = frame:raw(from, stop - from)
    for at = from, stop - 1 do
        local byte = checksum and (at == checksum or at == checksum + 1) and 0 or bytes:byte(at - from + 1)
        crc = bit.bxor(bit.rshift(crc, 8), CRC32C_TABLE[bit.band(bit.bxor(crc, byte), 0xFF)])
    end
    return bit.tobit(bit.bnot(crc)) == frame(stop, CRC_BYTES):int()
end

local function uet_summary(h)
    local words = { NAMES.pds_type[h.pds_type] or "Unknown type", NAMES.ctl_type[h.ctl_type] }
    for _, name in ipairs({ "spdcid", "psn", "cack_psn", "nack_psn" }) do
        if h[name] then words[#words + 1] = string.format("%s=%.0f", name, h[name]) end
    end
    local outcome = h.nack_code and (NAMES.nack_code[h.nack_code] or "other reason")
        or (h.return_code or 0) > 1 and (NAMES.return_code[h.return_code] or "other error")
    if outcome then words[#words + 1] = "(" .. outcome .. ")" end
    if h.syn == 1 then words[#words + 1] = "[SYN]" end
    if h.retx == 1 then words[#words + 1] = "[Retransmission]" end
    return table.concat(words, " ")
end

function uet.dissector(payload, pinfo, root)
    local frame, ip, _, stop, dscp = envelope()
    if not frame then return 0 end
    local native = frame(ip + (frame(ip, 1):bitfield(0, 4) == 4 and 9 or 6), 1):uint() == UET_PROTOCOL
    local entropy = payload:offset() - (native and 0 or 8)
    local at, captured = entropy + (native and 4 or 8), math.min(stop, frame:len())
    if entropy < ip + 20 or at >= captured then return 0 end

    local tree, h = root:add(uet, frame(payload:offset(), captured - payload:offset())), {}
    local trimmed = dscp == mrc.prefs.trimmed_dscp or dscp == mrc.prefs.trimmed_last_hop_dscp
    local body_end = trimmed and captured or math.min(stop - CRC_BYTES, captured)
    tree:add(named.trimmed, trimmed and 1 or 0):set_generated()
    tree:add(named.entropy, frame(entropy, 2))
    local function take(layout)
        if at + layout.size > body_end then return false end
        for _, each in ipairs(layout.members) do
            local first = math.floor(each.at / 8)
            local range = frame(at + first, math.ceil((each.at + each.width) / 8) - first)
            h[each.name] = each.signed and range:int() or each.width == 64 and range:uint64()
                or each.width == 32 and range:uint() or range:bitfield(each.at % 8, each.width)
            tree:add(named[each.name], range, h[each.name])
        end
        at = at + layout.size
        return true
    end
    local fits = take_pds(take, h, frame(at, 1):bitfield(0, 5)) and (trimmed or take_ses(take, h))
    local is_payload = fits and not trimmed and P.ses[h.next_hdr] and h.next_hdr ~= 4
    if at < body_end then tree:add(is_payload and named.payload or named.rest, frame(at, body_end - at)) end

    local summary = uet_summary(h) .. (is_payload and " Len=" .. stop - CRC_BYTES - at or trimmed and " [Trimmed]" or "")
    if not trimmed and (stop > frame:reported_len() or not fits and stop == captured) then
        tree:add_proto_expert_info(bad_length)
        summary = summary .. " [Bad length]"
    end
    if not trimmed and stop == captured and at <= body_end then
        local item = tree:add(named.crc, frame(body_end, CRC_BYTES))
        if mrc.prefs.check_icrc then
            local right = crc_is_right(frame, ip, not native and entropy + 6, body_end)
            item:add(named.crc_ok, right and 1 or 0):set_generated()
            if not right then item:add_proto_expert_info(bad_crc) end
            summary = right and summary or summary .. " [Bad CRC]"
        end
    end
    tree:append_text(", " .. summary)
    pinfo.cols.protocol = "UET"
    pinfo.cols.info = summary
    return payload:len()
end

udp_ports:add(UET_PORT, uet)
DissectorTable.get("ip.proto"):add(UET_PROTOCOL, uet)

-- The compact CSIG tag

local csig = Proto("mrcnic_csig", "Compact CSIG tag")
local CSIG_ETHERTYPE = 0x9900
local CSIG_TYPES = {
    [0] = "free bandwidth", [1] = "free share", [2] = "hop delay", [3] = "queue delay", [7] = "load, in 16ths",
}
local csig_fields = {
    ProtoField.uint16("mrcnic_csig.type", "Type", base.DEC, CSIG_TYPES, 0xE000),
    ProtoField.uint16("mrcnic_csig.value", "Value", base.DEC, nil, 0x0F80),
    ProtoField.uint16("mrcnic_csig.locator", "Locator", base.DEC, nil, 0x007E),
    ProtoField.uint16("mrcnic_csig.frozen", "Frozen by a trim", base.DEC, nil, 0x0001),
}
csig.fields = csig_fields

function csig.dissector(payload, pinfo, root)
    if payload:len() < 4 then return 0 end
    local tree = root:add(csig, payload(0, 2))
    for _, field in ipairs(csig_fields) do tree:add(field, payload(0, 2)) end
    ethertypes:try(payload(2, 2):uint(), payload(4):tvb(), pinfo, root)
    return payload:len()
end

ethertypes:add(CSIG_ETHERTYPE, csig)
