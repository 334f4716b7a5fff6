"""What a file may ask of us. Each limit is checked before the memory that it guards is taken."""

# A header, a shard index or a config.json. The safetensors library stops at the same size.
MAX_HEADER_BYTES = 100_000_000
MAX_HEADER_VALUES = 5_000_000
MAX_NESTING = 32
# Each costs as much as a hundred numbers, and llama.cpp loads no GGUF that has even one.
MAX_NESTED_ARRAYS = 100_000
# A JSON key costs more than any other value. These hold the most tensors, of four keys each.
MAX_JSON_KEYS = 2_100_000
MAX_OBJECT_KEYS = 500_001
MAX_METADATA_KEYS = 65_536
MAX_TENSORS = 500_000
MAX_SHARDS = 10_000
# Under a folder to convert. Links count each time that they are followed.
MAX_FOLDERS = 100_000
MAX_FOLDER_DEPTH = 200
# NumPy 1.26 holds no more.
MAX_DIMENSIONS = 32
# Empty axes count as 1, because NumPy refuses a shape such as (0, 2**63) too.
MAX_TENSOR_VALUES = 2**56
# It is transposed in memory. gpt-oss's have 17 million values.
MAX_FP4_MATRIX = 2**26
