#version 450
// out[i] = x[index[i]], or 0 where the index is out of range. Each invocation does `span` elements.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer Index { uint index[]; };
layout(binding = 2) writeonly buffer Out { float result[]; };
layout(push_constant) uniform Sizes { uint m; uint span; };

void main() {
    for (uint k = 0; k < span; k++) {
        uint i = (gl_WorkGroupID.x * span + k) * 64 + gl_LocalInvocationID.x;
        uint j = index[i];
        result[i] = j < m ? x[j] : 0.0;
    }
}
