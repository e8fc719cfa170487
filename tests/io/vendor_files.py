"""The least of each microscope maker's format that its own library reads."""

import io
import struct

import numpy as np
import tifffile
from PIL import Image as Pillow


def write_lif(path, tiles, places, size):
    """A tile scan of (tile, channel, y, x) uint16, with (x, y) places and a pixel size in metres."""
    count, channels, height, width = tiles.shape
    axes = ((1, width, 2), (2, height, 2 * width), (10, count, tiles[0].nbytes))
    dimensions = "".join(
        f'<DimensionDescription DimID="{kind}" NumberOfElements="{n}" Origin="0" Length="{size * (n - 1)}" '
        f'Unit="m" BytesInc="{step}" BitInc="0"/>'
        for kind, n, step in axes
    )
    described = "".join(
        '<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0" '
        f'Max="65535" Unit="" LUTName="{lut}" IsLUTInverted="0" '
        f'BytesInc="{k * tiles[0, 0].nbytes}" BitInc="0"/>'
        for k, lut in enumerate(("Blue", "Green")[:channels])
    )
    fields = "".join(f'<Tile PosX="{x}" PosY="{y}"/>' for x, y in places)
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children><Element Name="scan">'
        f"<Data><Image><ImageDescription><Channels>{described}</Channels><Dimensions>{dimensions}</Dimensions>"
        f'</ImageDescription><Attachment Name="TileScanInfo">{fields}</Attachment></Image></Data>'
        f'<Memory Size="{tiles.nbytes}" MemoryBlockID="M"/>'
        "</Element></Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 0x2A, tiles.nbytes, 0x2A, 1) + "M".encode("utf-16-le")
    path.write_bytes(header + block + tiles.tobytes())


def _variant(name, value):
    """A named value in Nikon's binary form."""
    label, kind = (
        (name + "\0").encode("utf-16-le"),
        {bool: 1, int: 2, float: 6, str: 8, dict: 11}[type(value)],
    )
    head = bytes([kind, len(name) + 1]) + label
    if isinstance(value, dict):
        items = b"".join(_variant(*item) for item in value.items())
        return (
            head + struct.pack("<IQ", len(value), len(head) + 12 + len(items)) + items + bytes(8 * len(value))
        )
    if isinstance(value, str):
        return head + (value + "\0").encode("utf-16-le")
    return head + struct.pack({1: "<?", 2: "<i", 6: "<d"}[kind], value)


def write_nd2(path, tiles, places, size):
    """As `write_lif`, in micrometres."""
    count, channels, height, width = tiles.shape
    attributes = {
        "uiWidth": width,
        "uiWidthBytes": 2 * width * channels,
        "uiHeight": height,
        "uiComp": channels,
    }
    attributes |= {"uiBpcInMemory": 16, "uiBpcSignificant": 16, "uiSequenceCount": count}
    points = {f"i{k}": {"dPosX": float(x), "dPosY": float(y)} for k, (x, y) in enumerate(places)}
    planes = {
        "a0": {"sDescription": "DAPI", "uiColor": 0xFF0000},
        "a1": {"sDescription": "GFP", "uiColor": 0xFF00},
    }
    probe = {"pFluorescentProbe": {"m_sName": "a dye"}}
    planes = {key: plane | probe for key, plane in planes.items()}
    picture = {
        "bCalibrated": True,
        "dCalibration": size,
        "sPicturePlanes": {"uiCount": 2, "sPlaneNew": planes},
    }
    chunks = {
        b"ImageAttributesLV!": _variant("SLxImageAttributes", attributes),
        b"ImageMetadataLV!": _variant("SLxExperiment", {"eType": 2, "uLoopPars": {"Points": points}}),
        b"ImageMetadataSeqLV|0!": _variant("SLxPictureMetadata", picture),
    }
    chunks |= {
        b"ImageDataSeq|%d!" % k: bytes(8) + np.moveaxis(own, 0, -1).tobytes() for k, own in enumerate(tiles)
    }

    def chunk(name, data, room=4072):
        return struct.pack("<IIQ", 0x0ABECEDA, room, len(data)) + name.ljust(room, b"\0") + data

    content, index = chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32), b""
    for name, data in chunks.items():
        index += name + struct.pack("<QQ", len(content), len(data))
        content += chunk(name, data)
    index += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(content))
    path.write_bytes(content + chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", index, 32))


def write_lsm(path, tiles, size):
    """(position, z, channel, y, x) uint16, with a pixel size in metres and slices twice as thick."""
    info = np.zeros(1, tifffile.TIFF.CZ_LSMINFO)
    info["MagicNumber"], info["StructureSize"], info["DimensionTime"] = 67127628, info.nbytes, 1
    for name, value in zip(("P", "Z", "Channels", "Y", "X"), tiles.shape, strict=True):
        info[f"Dimension{name}"] = value
    info["VoxelSizeX"], info["VoxelSizeY"], info["VoxelSizeZ"] = size, size, 2 * size
    with tifffile.TiffWriter(path) as file:
        options = {"photometric": "minisblack", "planarconfig": "separate", "metadata": None}
        for k, plane in enumerate(tiles.reshape(-1, *tiles.shape[2:])):
            file.write(plane, extratags=[(34412, "B", info.nbytes, info.tobytes())] * (k == 0), **options)
            file.write(plane[:, ::8, ::8], subfiletype=1, **options)


def write_qptiff(path, channels, names):
    """(channel, y, x) at half a micrometre, with a thumbnail and one smaller level."""
    root = "PerkinElmer-QPI-ImageDescription"
    options = {"software": "PerkinElmer-QPI", "metadata": None, "resolution": (2e4, 2e4), "resolutionunit": 3}
    with tifffile.TiffWriter(path) as file:
        for step in (1, 2):
            for channel, name in zip(channels, names, strict=True):
                xml = f"<{root}><Name>{name}</Name></{root}>"
                file.write(
                    channel[::step, ::step], tile=(32, 32), description=xml, compression="lzw", **options
                )
            if step == 1:
                file.write(np.zeros((9, 9, 3), np.uint8), **options)


def write_ndpi(path, pixels):
    """One JPEG of half-micrometre pixels, with the index of its restart markers that makes tiles of it."""
    Pillow.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", subsampling=0, restart_marker_blocks=4)
    jpeg, (height, width, _) = stream.getvalue(), pixels.shape
    scan = jpeg.index(b"\xff\xda") + 14
    starts = [scan] + [
        k + 2 for k in range(scan, len(jpeg) - 1) if jpeg[k] == 255 and jpeg[k + 1] & 0xF8 == 0xD0
    ]
    extra = 12 + len(jpeg)
    tags = [(256, 4, 1, width), (257, 4, 1, height), (258, 3, 1, 8), (259, 3, 1, 7), (262, 3, 1, 6)]
    tags += [
        (271, 2, 2, ord("H")),
        (273, 4, 1, 12),
        (277, 3, 1, 3),
        (278, 4, 1, height),
        (279, 4, 1, len(jpeg)),
    ]
    tags += [(282, 5, 1, extra), (283, 5, 1, extra), (296, 3, 1, 3), (65420, 4, 1, 1)]
    tags += [(65426, 4, len(starts), extra + 8)]
    body = jpeg + struct.pack(f"<{2 + len(starts)}I", 20_000, 1, *starts)
    entries = b"".join(struct.pack("<HHII", *tag) for tag in tags)
    directory = struct.pack("<H", len(tags)) + entries + bytes(8 + 4 * len(tags))
    path.write_bytes(b"II*\0" + struct.pack("<Q", 12 + len(body)) + body + directory)
    return np.asarray(Pillow.open(stream))
