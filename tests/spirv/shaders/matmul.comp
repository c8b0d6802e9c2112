#version 450
// c = a b in tiles of 8 by 8, for sizes that need not be multiples of 8.
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer C { float c[]; };
layout(push_constant) uniform Sizes { uint m; uint n; uint k; };
shared float left[8][8];
shared float right[8][8];

void main() {
    uint x = gl_LocalInvocationID.x, y = gl_LocalInvocationID.y;
    uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
    float sum = 0.0;
    for (uint start = 0; start < k; start += 8) {
        left[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0.0;
        right[y][x] = start + y < k && column < n ? b[(start + y) * n + column] : 0.0;
        barrier();
        for (uint i = 0; i < 8; i++) sum += left[y][i] * right[i][x];
        barrier();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}
