// A ZIP archive without compression, as PKWARE's APPNOTE describes it.
const UTF8_NAMES = 0x800;
const CRC_TABLE = Array.from({ length: 256 }, (_, value) => {
  for (let bit = 0; bit < 8; bit++) value = value & 1 ? 0xedb88320 ^ (value >>> 1) : value >>> 1;
  return value;
});

const crc32 = (bytes) => ~bytes.reduce((crc, byte) => CRC_TABLE[(crc ^ byte) & 255] ^ (crc >>> 8), -1);
const u16 = (...values) => values.flatMap((value) => [value & 255, (value >>> 8) & 255]);
const u32 = (...values) => values.flatMap((value) => u16(value, value >>> 16));

// `files` is a list of [path, Blob]. A path that repeats gets a number.
export async function zip(files) {
  const now = new Date();
  const time = (now.getHours() << 11) | (now.getMinutes() << 5);
  const date = ((now.getFullYear() - 1980) << 9) | ((now.getMonth() + 1) << 5) | now.getDate();
  const [entries, directory, paths] = [[], [], new Set()];
  let offset = 0;
  for (const [wanted, blob] of files) {
    const path = paths.has(wanted) ? wanted.replace(/(\.[^./]*)?$/, `.${paths.size}$1`) : wanted;
    paths.add(path);
    const name = new TextEncoder().encode(path);
    const crc = crc32(new Uint8Array(await blob.arrayBuffer()));
    const common = [...u16(20, UTF8_NAMES, 0, time, date), ...u32(crc, blob.size, blob.size), ...u16(name.length, 0)];
    const header = Uint8Array.from([...u32(0x04034b50), ...common, ...name]);
    entries.push(header, blob);
    directory.push(...u32(0x02014b50), ...u16(20), ...common, ...u16(0, 0, 0), ...u32(0, offset), ...name);
    offset += header.length + blob.size;
  }
  const end = [
    ...u32(0x06054b50),
    ...u16(0, 0, files.length, files.length),
    ...u32(directory.length, offset),
    ...u16(0),
  ];
  return new Blob([...entries, Uint8Array.from(directory), Uint8Array.from(end)]);
}
