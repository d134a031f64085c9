enum { N = 512 };

long by_rows(int (*matrix)[N])
{
    long sum = 0;
    for (int row = 0; row < N; row++)
        for (int column = 0; column < N; column++)
            sum += matrix[row][column];
    return sum;
}

long by_columns(int (*matrix)[N])
{
    long sum = 0;
    for (int column = 0; column < N; column++)
        for (int row = 0; row < N; row++)
            sum += matrix[row][column];
    return sum;
}
