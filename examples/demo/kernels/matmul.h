/* c = a x b, for n-by-n matrices in row-major order. */
void matmul(int n, const float *a, const float *b, float *c);
