"""Splits a GGUF file with `gguf.GGUFWriter`."""

import gguf


def split_gguf(whole, path, *, tensors_each=5, bare_first=True, extra=None):
    """Write `whole` again as shards named after `path`, and return them. `extra` sets metadata: strings or lists."""
    reader = gguf.GGUFReader(whole)
    path.parent.mkdir(parents=True, exist_ok=True)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=tensors_each, small_first_shard=bare_first)
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")) and key not in (extra or {}):
            writer.add_key_value(key, field.contents(), field.types[0])
    for key, value in (extra or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    paths = writer.format_shard_names(path)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return paths
