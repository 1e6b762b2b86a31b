#pragma once

namespace tinylass {
constexpr float sqrt_2_over_pi = 0.7978845608f;
}
