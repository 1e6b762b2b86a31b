// Outside the repository, and reached by a relative include.
#pragma once

constexpr int common_block_size = 128;
