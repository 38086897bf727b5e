void solve(const float* a, const float* b, float* output, int batch, int m, int n, int k) {
 for (int i=0;i<batch*m;i++){ for(int j=0;j<n;j++) output[i*n+j]=0; for(int q=0;q<k;q++) for(int j=0;j<n;j++) output[i*n+j]+=a[i*k+q]*b[q*n+j]; } }
